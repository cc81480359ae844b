apiVersion: v2
name: kerneltide
description: Continuous GPU profiling for a fleet, on a Kafka cluster of your own
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [gpu, profiling, kafka, prometheus]
