"""From a `Cloud` to a model's input. Training, evaluation, prediction and export share each step."""
