"""The subset of the OpenTelemetry Transformation Language that processors are written in."""
