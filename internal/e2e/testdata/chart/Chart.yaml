apiVersion: v2
name: shop
description: An application to move in from Helm and kubectl. Its images tell the tests' kubelet what to report.
version: 1.0.0
