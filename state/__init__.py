"""What is kept: subjects, scales, their stored format and the stores."""
