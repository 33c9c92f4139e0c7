"""The station's services, independent of HTTP: models, inspection, review and retraining."""
