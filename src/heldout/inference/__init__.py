"""The saved model: loading, preprocessing and prediction."""
