# Version 2 drops what version 1 has under "legacy", and hostNetwork.
version: 1
greeting: hello
