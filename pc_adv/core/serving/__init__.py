"""SavedModels and TF Serving: writing exports, and attacking them on disk or over HTTP."""
