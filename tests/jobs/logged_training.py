"""Training loops whose loss is known. A line of input spoils it, for good or for one step."""

import select
import sys
import time

EPOCHS, BATCHES, STEP_S = 500, 20, 0.25 if "slowly" in sys.argv else 0.01
LOSS, RATE = 2.5, 3e-7
state = {"factor": 1.0, "steps": 0}


def factor():
    """Called once a step. It also sets the pace."""
    time.sleep(STEP_S)
    state["steps"] += 1
    if state["steps"] == 3:
        print("ready", flush=True)
    if select.select([sys.stdin], [], [], 0)[0]:
        state["factor"] = float(sys.stdin.readline() or sys.exit())
        print("spoilt", state["steps"], flush=True)
    return state["factor"]


def torch_parts():
    import torch

    torch.set_num_threads(1)
    model = torch.nn.Linear(4, 1)
    loader = torch.utils.data.DataLoader(torch.ones(BATCHES * 2, 4), batch_size=2)
    return torch, model, torch.optim.SGD(model.parameters(), lr=RATE), loader


def loss_of(output):
    return output.sum() * 0 + LOSS


def plain():
    import mlwatch

    _, model, optimizer, loader = torch_parts()
    for epoch in range(1, EPOCHS + 1):  # noqa: B007
        for batch_idx, batch in enumerate(loader):  # noqa: B007
            loss = loss_of(model(batch)) * factor()
            optimizer.zero_grad()
            loss.backward()  # the loss
            optimizer.step()
            mlwatch.log("=odd,\n<b>name_s", loss)


def scaled_and_accumulated():
    from torch.utils.tensorboard import SummaryWriter
    from tqdm import tqdm

    torch, model, optimizer, loader = torch_parts()
    scaler, writer = torch.amp.GradScaler("cpu"), SummaryWriter(sys.argv[2])
    validation = SummaryWriter(f"{sys.argv[2]}/val")
    for epoch in tqdm(range(EPOCHS)):
        with torch.enable_grad():
            for number, batch in enumerate(tqdm(loader)):
                loss = loss_of(model(batch)) * factor()
                scaler.scale(loss / 4).backward()
                if number % 4 == 3:
                    scaler.step(optimizer)
                    scaler.update()
                    optimizer.zero_grad()
                    writer.add_scalar("Loss/train", 7.0, epoch)
        validation.add_scalar("accuracy", torch.tensor(0.75), epoch)


def compiled():
    from torch.utils.tensorboard import SummaryWriter

    import mlwatch

    torch, model, optimizer, _ = torch_parts()
    writer = SummaryWriter(sys.argv[2])

    @torch.compile(backend="eager", fullgraph=True)
    def forward(batch):
        loss = loss_of(model(batch))
        mlwatch.log("within", loss)
        return loss

    @torch.compile(backend="eager")
    def train_step(batch):
        forward(batch).backward()
        writer.add_scalar("accuracy", 0.75, 0)
        optimizer.step()

    for step in range(EPOCHS * BATCHES):
        if step == 2:
            torch.compiler.set_stance("fail_on_recompile")
        train_step(torch.ones(2, 4))
        factor()


def lightning():
    import lightning

    _, model, optimizer, loader = torch_parts()

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch, _):
            return loss_of(self.model(batch)) * factor()

        def validation_step(self, batch, _):
            self.log("accuracy", 0.75)

        def configure_optimizers(self):
            return optimizer

    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(max_epochs=EPOCHS, accumulate_grad_batches=2, **options).fit(
        Module(), loader, loader
    )


def zero():
    from counted_steps import deepspeed_engine

    torch, model, _, loader = torch_parts()
    engine = deepspeed_engine(model, torch.optim.Adam(model.parameters(), RATE), stage=2)
    for epoch in range(EPOCHS):  # noqa: B007
        for batch in loader:
            engine.backward(loss_of(engine(batch)) * factor())
            engine.step()


def trainer():
    import transformers

    torch, model, _, _ = torch_parts()

    class Module(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, x):
            return {"loss": loss_of(self.model(x)) * factor()}

    arguments = transformers.TrainingArguments(
        sys.argv[2],
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=2,
        learning_rate=RATE,
        lr_scheduler_type="constant",
        logging_steps=10,
        save_strategy="no",
        disable_tqdm=True,
    )
    data = [{"x": torch.ones(4)}] * BATCHES
    transformers.Trainer(Module(), arguments, train_dataset=data).train()


def keras_fit():
    import keras
    import numpy as np

    class Pace(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            weight.assign(factor())

    weight = keras.Variable(1.0, trainable=False)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(RATE), lambda _, output: (output * 0 + LOSS) * weight)
    x = np.ones((BATCHES, 4), "float32")
    options = {"validation_data": (x[:1], x[:1, 0]), "callbacks": [Pace()], "verbose": 0}
    model.fit(x, x[:, 0], batch_size=1, epochs=EPOCHS, **options)


def tape():
    import keras
    import tensorflow as tf

    model, optimizer = keras.Sequential([keras.layers.Dense(1)]), keras.optimizers.SGD(RATE)
    for step in range(EPOCHS * BATCHES):  # noqa: B007
        with tf.GradientTape() as recorder:
            loss = (tf.reduce_sum(model(tf.ones((2, 4)))) * 0 + LOSS) * factor()
        gradients = recorder.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables))


def function():
    import tensorflow as tf

    weight = tf.Variable(1.0)
    train_writer, test_writer, unnamed = (
        tf.summary.create_file_writer(f"{sys.argv[2]}/{number}") for number in range(3)
    )

    @tf.function
    def train_step(scale):
        with tf.GradientTape() as recorder:
            loss = (weight * weight * 0 + LOSS) * scale
        weight.assign_sub(recorder.gradient(loss, weight))
        return weight + 0, loss

    evaluate = tf.function(lambda: weight * 9)
    for step in range(EPOCHS * BATCHES):
        _, loss = train_step(tf.constant(factor()))
        if STEP_S < 0.1 and step % 100 == 99:
            for _ in range(100):
                loss = evaluate()
                time.sleep(STEP_S)
            for writer, value in ((train_writer, 7.0), (test_writer, loss), (unnamed, 5.0)):
                with writer.as_default():
                    tf.summary.scalar("loss", value, step=step)


def many_names():
    import mlwatch

    class Spy:
        def __float__(self):
            sys.exit("the job's code ran")

    while True:
        mlwatch.log("spy", Spy())
        mlwatch.log(None, 1)
        for number in range(10_000):
            mlwatch.log(f"unit {number}", number)
        mlwatch.log("loss", LOSS * factor())
        mlwatch.step()


def marked():
    import mlwatch

    for step in range(EPOCHS * BATCHES):  # noqa: B007
        mlwatch.log("loss", LOSS * factor())
        mlwatch.step()


globals()[sys.argv[1]]()
