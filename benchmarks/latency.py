"""A warm two-rank job of 10,000 x 28 and 10 rounds, from POST to model in hand."""

from benchmarks.common import embedded, post_to_model, production, spec_for, spread, write_data

RUNS = 15


def main():
    for set_up in (embedded, production):
        with set_up() as cluster:
            seconds = []
            for seed in range(RUNS + 1):
                folder = write_data(cluster.data_root / str(seed), 10_000, seed=seed)
                uri = cluster.client.upload(next(folder.iterdir())).uri
                seconds.append(post_to_model(cluster, spec_for(uri, 10))[0])
                cluster.wait_until_idle()
            print(f"{set_up.__name__}: {spread(seconds[1:])}")


if __name__ == "__main__":
    main()
