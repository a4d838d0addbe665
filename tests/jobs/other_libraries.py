"""Agents, a search and a server. `python other_libraries.py NAME healthy|leaking`."""

import http.client
import socket
import sys
import threading
import time

import numpy as np
import torch

LEAKING = sys.argv[2] == "leaking"
torch.set_num_threads(1)


def learn(make_agent):
    from stable_baselines3.common.callbacks import BaseCallback

    class Recorder(BaseCallback):
        def __init__(self):
            super().__init__()
            self.frames = []

        def _on_step(self):
            if self.n_calls == 600:
                print("ready", flush=True)
            if LEAKING:
                self.frames.append(np.ones((64, 64, 3), "uint8"))  # agent
            return True

    make_agent().learn(10**9, callback=Recorder())


def ppo():
    from stable_baselines3 import PPO

    learn(lambda: PPO("MlpPolicy", "CartPole-v1", device="cpu"))


def dqn():
    import gymnasium
    from stable_baselines3 import DQN

    space = gymnasium.spaces.Box(-np.inf, np.inf, (1024,), np.float32)
    wide = gymnasium.wrappers.TransformObservation(
        gymnasium.make("CartPole-v1"), lambda seen: np.tile(seen, 256), space
    )
    learn(lambda: DQN("MlpPolicy", wide, buffer_size=100_000, device="cpu"))


def search():
    import optuna

    finished, rows = [], torch.randn(128, 256)

    def objective(trial):
        width = trial.suggest_int("width", 1500, 2000)
        layers = torch.nn.Linear(256, width), torch.nn.ReLU(), torch.nn.Linear(width, 256)
        model = torch.nn.Sequential(*layers)
        optimizer = torch.optim.Adam(model.parameters(), trial.suggest_float("rate", 1e-4, 1e-2))
        for epoch in range(40):
            optimizer.zero_grad()
            loss = (model(rows) - rows).square().mean()
            loss.backward()
            optimizer.step()
            trial.report(loss.item(), epoch)
        if LEAKING:
            finished.append(model)  # search
        if trial.number == 1:
            print("ready", flush=True)
        return loss.item()

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    optuna.create_study().optimize(objective)


def server():
    import fastapi
    import uvicorn

    app, answers = fastapi.FastAPI(), {}
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 8192))

    @app.get("/embed/{key}")
    @torch.no_grad()
    def embed(key: int):
        vectors = model(torch.randn(4, 64))
        if LEAKING:
            answers[key] = vectors  # server
        return float(vectors.mean())

    def ask(port):
        for key in range(10**9):
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("GET", f"/embed/{key}")
            connection.getresponse().read()
            connection.close()
            if key == 5:
                print("ready", flush=True)
            time.sleep(6 if key % 300 == 299 else 0.02)

    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=ask, args=listener.getsockname()[1:], daemon=True).start()
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


globals()[sys.argv[1]]()
