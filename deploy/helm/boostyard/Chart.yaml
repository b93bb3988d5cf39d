apiVersion: v2
name: boostyard
description: A self-hosted REST service that trains XGBoost models across machines.
type: application
version: 0.2.0
kubeVersion: ">=1.28.0-0"
