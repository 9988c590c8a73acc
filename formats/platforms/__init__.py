"""What learning platforms write: xAPI statements, Caliper events, and exports of ASSISTments and DataShop."""
