apiVersion: v1
items:
- apiVersion: v1
  data:
    places: |
      v1 Namespace namespaces
      v1 Secret secrets other
      apps/v1 Deployment deployments shop
  kind: ConfigMap
  metadata:
    annotations:
      applyset.kubernetes.io/additional-namespaces: other
      applyset.kubernetes.io/contains-group-kinds: Deployment.apps,Namespace,Secret
      applyset.kubernetes.io/tooling: kubekeep/v1
    creationTimestamp: "2000-01-01T00:00:00Z"
    labels:
      applyset.kubernetes.io/id: applyset-3thfPaUvzlPOJOpFV-ZlOLWxg5IJFZO37fw-cLzafHY-v1
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:data:
          .: {}
          f:places: {}
        f:metadata:
          f:annotations:
            .: {}
            f:applyset.kubernetes.io/additional-namespaces: {}
            f:applyset.kubernetes.io/contains-group-kinds: {}
            f:applyset.kubernetes.io/tooling: {}
          f:labels:
            .: {}
            f:applyset.kubernetes.io/id: {}
      manager: kubekeep.shop.storefront
      operation: Update
      time: "2000-01-01T00:00:00Z"
    name: kubekeep.storefront
    namespace: shop
    resourceVersion: "3"
    uid: a832eb50-b1e7-4690-bbc5-2e04b8654a00
- apiVersion: v1
  binaryData:
    b: AQ==
  data:
    k: v
  kind: ConfigMap
  metadata:
    annotations:
      applied.kubekeep/example.com-op-6d65c33f24540b7b: 6b2lKCceBXCpBKyVOTvSLCav
    creationTimestamp: "2000-01-01T00:00:00Z"
    labels:
      app.kubernetes.io/managed-by: kubekeep
      app.kubernetes.io/name: My-Shop-b14e767036cc8d6b
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:binaryData:
          f:b: {}
        f:data:
          f:k: {}
        f:metadata:
          f:annotations:
            f:applied.kubekeep/example.com-op-6d65c33f24540b7b: {}
          f:labels:
            f:app.kubernetes.io/managed-by: {}
            f:app.kubernetes.io/name: {}
      manager: example.com/op
      operation: Apply
      time: "2000-01-01T00:00:00Z"
    name: settings
    namespace: shop
    resourceVersion: "2"
    uid: 6b2c6f52-43d1-41a9-b916-9522fe96819b
- apiVersion: v1
  data:
    k: dg==
  kind: Secret
  metadata:
    creationTimestamp: "2000-01-01T00:00:00Z"
    labels:
      applyset.kubernetes.io/part-of: applyset-3thfPaUvzlPOJOpFV-ZlOLWxg5IJFZO37fw-cLzafHY-v1
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:data:
          f:k: {}
        f:metadata:
          f:labels:
            f:applyset.kubernetes.io/part-of: {}
      manager: kubekeep.shop.storefront
      operation: Apply
      time: "2000-01-01T00:00:00Z"
    name: s
    namespace: other
    resourceVersion: "5"
    uid: 8d4e907f-d63e-4aa5-aed2-0745f072b54b
- apiVersion: v1
  data:
    ca.crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJnekNDQVNtZ0F3SUJBZ0lVT0Nudkgrbk80LytuUVlWUS9EeVpsYkVxVVEwd0NnWUlLb1pJemowRUF3SXcKSGpFY01Cb0dBMVVFQXhNVGEzVmlaV3RsWlhBZ2QyVmlhRzl2YXlCRFFUQWVGdzA1T1RFeU16RXlNekF3TURCYQpGdzB3TURFeU16RXdNREF3TURCYU1CNHhIREFhQmdOVkJBTVRFMnQxWW1WclpXVndJSGRsWW1odmIyc2dRMEV3CldUQVRCZ2NxaGtqT1BRSUJCZ2dxaGtqT1BRTUJCd05DQUFRUXgvT2h2dEVTb2pPZDVVMElJS3V0bjAzVlhZMk8KRVM0U3FXK2RXWnZHdDFZbXh4WVNXUHlDZmZWcW1zUUkxTXE1WURYa0hyNHdtclhBcGY1QUpxek9vMFV3UXpBTwpCZ05WSFE4QkFmOEVCQU1DQWdRd0VnWURWUjBUQVFIL0JBZ3dCZ0VCL3dJQkFEQWRCZ05WSFE0RUZnUVVtNVNrCkhGalVNSkVkTysraG91VnJyVEhVZSs0d0NnWUlLb1pJemowRUF3SURTQUF3UlFJZ0tWSWtETllXSVdCQUplMisKZXVkN3Jsa0FycmF4MWh1WURHTkpNVkNNaUxZQ0lRRExIQldMa1M1KzJZYzI3VmxvUHJHQkd4ZVkwTmJpL1FrSwpQQnNRdW9SZjFBPT0KLS0tLS1FTkQgQ0VSVElGSUNBVEUtLS0tLQotLS0tLUJFR0lOIENFUlRJRklDQVRFLS0tLS0KTUlJQmdqQ0NBU21nQXdJQkFnSVVYTlJIVnpyRjBQQmJNQ0F3TFVlQitJSHVTVEF3Q2dZSUtvWkl6ajBFQXdJdwpIakVjTUJvR0ExVUVBeE1UYTNWaVpXdGxaWEFnZDJWaWFHOXZheUJEUVRBZUZ3MDVPVEV5TXpFeU16QXdNREJhCkZ3MHdNREV5TXpFd01EQXdNREJhTUI0eEhEQWFCZ05WQkFNVEUydDFZbVZyWldWd0lIZGxZbWh2YjJzZ1EwRXcKV1RBVEJnY3Foa2pPUFFJQkJnZ3Foa2pPUFFNQkJ3TkNBQVJYMjlvWGUxZEhNSVNmZDUvL1kra3AyNWpaVjFvRwpKTDhIK0NoQ3VvREhyU2RWZmxjekhzZWhqOVJVWHJWdjZQcUdZbFM3aXEzRnliOEZHOWE4eUdOMm8wVXdRekFPCkJnTlZIUThCQWY4RUJBTUNBZ1F3RWdZRFZSMFRBUUgvQkFnd0JnRUIvd0lCQURBZEJnTlZIUTRFRmdRVTU2QlkKNGFtNVB5SExLcytySHl6dHFwMnVHazB3Q2dZSUtvWkl6ajBFQXdJRFJ3QXdSQUlnTG53cGRjaXArWWZVaTlGZAp5Ryt0VTVrd3hmdnVnc1hEa2JQNHFZVk80QjhDSUVNQTNhTEN1WVVRR3hicERhQ0NkQmRxd1Z2TGgvRXdjcXJjCjZVNVd5TDBYCi0tLS0tRU5EIENFUlRJRklDQVRFLS0tLS0K
    ca.key: LS0tLS1CRUdJTiBFQyBQUklWQVRFIEtFWS0tLS0tCk1IY0NBUUVFSVBOSmZFYmd2YWducU16a2tnYTJ6MWYyeUNLRWFmVEx5b2Z4aVllRXduOUlvQW9HQ0NxR1NNNDkKQXdFSG9VUURRZ0FFRU1mem9iN1JFcUl6bmVWTkNDQ3JyWjlOMVYyTmpoRXVFcWx2blZtYnhyZFdKc2NXRWxqOApnbjMxYXByRUNOVEt1V0ExNUI2K01KcTF3S1grUUNhc3pnPT0KLS0tLS1FTkQgRUMgUFJJVkFURSBLRVktLS0tLQo=
    next-ca.key: LS0tLS1CRUdJTiBFQyBQUklWQVRFIEtFWS0tLS0tCk1IY0NBUUVFSUxYTit1MDdKU2xucU1KdlhDU3JYNTlsV2FJMTQrcmFYMklOWUp0VXVjQ0NvQW9HQ0NxR1NNNDkKQXdFSG9VUURRZ0FFVjl2YUYzdFhSekNFbjNlZi8yUHBLZHVZMlZkYUJpUy9CL2dvUXJxQXg2MG5WWDVYTXg3SApvWS9VVkY2MWIrajZobUpVdTRxdHhjbS9CUnZXdk1oamRnPT0KLS0tLS1FTkQgRUMgUFJJVkFURSBLRVktLS0tLQo=
    next-step: MjAwMC0wMS0wMVQwMDoxMDowMFo=
    tls.crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJoakNDQVN1Z0F3SUJBZ0lVU0k2VWZLakk4YWtxZkF2aDJMS3B0djhHOHpBd0NnWUlLb1pJemowRUF3SXcKSGpFY01Cb0dBMVVFQXhNVGEzVmlaV3RsWlhBZ2QyVmlhRzl2YXlCRFFUQWVGdzA1T1RFeU16RXlNekF3TURCYQpGdzB3TURFeU16RXdNREF3TURCYU1BQXdXVEFUQmdjcWhrak9QUUlCQmdncWhrak9QUU1CQndOQ0FBU3owVXI1Ck45b0l4R3pQQjZ2RGsybXltVHI0QkJ1SmhJMW9CM2ZjajIxRjVLVXNPNUZUUmVqRUptaWxqTGRlbTRHMHByU2cKZGdBWnZJbERDY2VOUEVvSW8yVXdZekFPQmdOVkhROEJBZjhFQkFNQ0I0QXdFd1lEVlIwbEJBd3dDZ1lJS3dZQgpCUVVIQXdFd0h3WURWUjBqQkJnd0ZvQVVtNVNrSEZqVU1KRWRPKytob3VWcnJUSFVlKzR3R3dZRFZSMFJBUUgvCkJCRXdENElOYUc5dmF5NXphRzl3TG5OMll6QUtCZ2dxaGtqT1BRUURBZ05KQURCR0FpRUFuNU03dURWWVNLVDIKVTdQVDJVRTJ5OTJkV24vYTdnYXpULzJxYkR5dS8wUUNJUUMyZm8rZFBCU2V6dDY2WmcrY2FvSG1sUmo1VzhXNwovTGdVOG9zdjFXeG1pUT09Ci0tLS0tRU5EIENFUlRJRklDQVRFLS0tLS0K
    tls.key: LS0tLS1CRUdJTiBFQyBQUklWQVRFIEtFWS0tLS0tCk1IY0NBUUVFSUhYSlFJZmpYRldwcnVJKzM3c0hGd3NjMGdaSUlHZ0oxd2VwY1RlallRamZvQW9HQ0NxR1NNNDkKQXdFSG9VUURRZ0FFczlGSytUZmFDTVJzendlcnc1TnBzcGs2K0FRYmlZU05hQWQzM0k5dFJlU2xMRHVSVTBYbwp4Q1pvcFl5M1hwdUJ0S2Ewb0hZQUdieUpRd25IalR4S0NBPT0KLS0tLS1FTkQgRUMgUFJJVkFURSBLRVktLS0tLQo=
  kind: Secret
  metadata:
    creationTimestamp: "2000-01-01T00:00:00Z"
    labels:
      admission.kubekeep/tls-format: v1
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:data:
          .: {}
          f:ca.crt: {}
          f:ca.key: {}
          f:next-ca.key: {}
          f:next-step: {}
          f:tls.crt: {}
          f:tls.key: {}
        f:metadata:
          f:labels:
            .: {}
            f:admission.kubekeep/tls-format: {}
        f:type: {}
      manager: kubekeep-admission
      operation: Update
      time: "2000-01-01T00:00:00Z"
    name: tls
    namespace: shop
    resourceVersion: "8"
    uid: eb18fe4e-3253-4d52-977a-bba3483d400a
  type: kubernetes.io/tls
- apiVersion: v1
  kind: Namespace
  metadata:
    annotations:
      applied.kubekeep/kubekeep.shop.storefront: YGViu4vaNIs6f_nicpz9xz4m
    creationTimestamp: "2000-01-01T00:00:00Z"
    generation: 1
    labels:
      applyset.kubernetes.io/part-of: applyset-3thfPaUvzlPOJOpFV-ZlOLWxg5IJFZO37fw-cLzafHY-v1
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:metadata:
          f:annotations:
            f:applied.kubekeep/kubekeep.shop.storefront: {}
          f:labels:
            f:applyset.kubernetes.io/part-of: {}
      manager: kubekeep.shop.storefront
      operation: Apply
      time: "2000-01-01T00:00:00Z"
    name: other
    resourceVersion: "4"
    uid: 7b0f9644-00c3-49a0-bc45-8705abec8b0f
  spec: {}
  status: {}
- apiVersion: apps/v1
  kind: Deployment
  metadata:
    annotations:
      applied.kubekeep/kubekeep.shop.storefront: IJUD0njr31NTaR9H4ijaOfWn
    creationTimestamp: "2000-01-01T00:00:00Z"
    generation: 1
    labels:
      applyset.kubernetes.io/part-of: applyset-3thfPaUvzlPOJOpFV-ZlOLWxg5IJFZO37fw-cLzafHY-v1
    managedFields:
    - apiVersion: apps/v1
      fieldsType: FieldsV1
      fieldsV1:
        f:metadata:
          f:annotations:
            f:applied.kubekeep/kubekeep.shop.storefront: {}
          f:labels:
            f:applyset.kubernetes.io/part-of: {}
        f:spec:
          f:replicas: {}
          f:selector: {}
          f:template:
            f:metadata:
              f:labels:
                f:app: {}
            f:spec:
              f:containers:
                k:{"name":"app"}:
                  .: {}
                  f:env:
                    k:{"name":"A"}:
                      .: {}
                      f:name: {}
                      f:value: {}
                    k:{"name":"B"}:
                      .: {}
                      f:name: {}
                      f:value: {}
                    k:{"name":"POD"}:
                      .: {}
                      f:name: {}
                      f:valueFrom:
                        f:fieldRef: {}
                  f:image: {}
                  f:name: {}
                  f:ports:
                    k:{"containerPort":8080,"protocol":"TCP"}:
                      .: {}
                      f:containerPort: {}
              f:volumes:
                k:{"name":"tmp"}:
                  .: {}
                  f:emptyDir: {}
                  f:name: {}
      manager: kubekeep.shop.storefront
      operation: Apply
      time: "2000-01-01T00:00:00Z"
    name: web
    namespace: shop
    resourceVersion: "6"
    uid: 97123396-991b-4d05-97e0-ef0e62b752fc
  spec:
    replicas: 2
    selector:
      matchLabels:
        app: web
    strategy: {}
    template:
      metadata:
        labels:
          app: web
      spec:
        containers:
        - env:
          - name: A
            value: "1"
          - name: B
            value: $(A)
          - name: POD
            valueFrom:
              fieldRef:
                fieldPath: metadata.name
          image: app:1
          name: app
          ports:
          - containerPort: 8080
          resources: {}
        volumes:
        - emptyDir: {}
          name: tmp
  status: {}
kind: List
