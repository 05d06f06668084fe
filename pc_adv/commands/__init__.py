"""What the commands of both packages share. Importing it does not load TensorFlow."""
