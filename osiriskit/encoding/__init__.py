"""Strip to template: kernel banks, points, encoders and schemes."""
