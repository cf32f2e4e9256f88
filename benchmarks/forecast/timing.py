"""The time of a forecast and of the fit that it predicts, one job at a time."""

import time

import sunlayer as sl
from benchmarks.forecast.pools import Case

NAMES = ("heartbeats", "8 x 8 digits", "MNIST")


def run_benchmark() -> list[dict]:
    rows = []
    for name in NAMES:
        case = Case(name, 1.0, 0)
        pilot, training, _ = case.draw_split()
        start_time = time.perf_counter()
        sl.forecast(pilot, case.sigma, samples=case.training_size)
        forecast_end_time = time.perf_counter()
        sl.Denoiser(case.sigma, fit_on="clean").fit(training)
        rows.append(
            {
                "name": name,
                "forecast": forecast_end_time - start_time,
                "fit": time.perf_counter() - forecast_end_time,
            }
        )
        print(rows[-1], flush=True)
    return rows
