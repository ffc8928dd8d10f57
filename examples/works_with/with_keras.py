"""Keras 3: a convolutional classifier of handwritten digits. Run it with KERAS_BACKEND=jax."""

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import stam

STEPS, MEASURE = 200, "Held-out cross-entropy"
digits = load_digits()
x, x_test, y, y_test = train_test_split(digits.images[..., None] / 16, digits.target, train_size=1280, random_state=0)


def train(optimizer):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.layers.Conv2D(8, 3, activation="relu"), keras.layers.Flatten(), keras.layers.Dense(10)]
    )
    model.compile(stam.keras.Optimizer(optimizer), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(x, y, batch_size=32, epochs=5, verbose=0)  # 40 steps to an epoch
    return model.evaluate(x_test, y_test, verbose=0)


if __name__ == "__main__":
    print(f"{MEASURE}: {train(stam.stam_auto(total_steps=STEPS)):.4g}")
