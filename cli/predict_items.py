"""`ogive predict-items`."""


def predict_items() -> None:
    raise NotImplementedError
