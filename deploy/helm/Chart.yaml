apiVersion: v2
name: signaldb
description: Stores LLM and agent eval results, and says whether the new version got worse.
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.27.0-0"
