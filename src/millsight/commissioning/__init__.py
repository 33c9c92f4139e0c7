"""From unlabelled frames to a model: imaging checks, clusters, selection and readiness."""
