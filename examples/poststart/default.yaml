apiVersion: poststart.example.com/v1
kind: Policy
metadata:
  name: default
spec:
  retentionDays: 30
