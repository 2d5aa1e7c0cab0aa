"""What users write: tensors, expressions and reductions."""
