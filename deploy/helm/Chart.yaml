apiVersion: v2
name: towline
description: A Towline frontend that launches each sandbox as a pod
version: 0.2.0
appVersion: 0.2.0
