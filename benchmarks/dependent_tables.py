"""Generate tables whose rows depend on each other and whose labels are noise, and clean tables with real signal.

Each generator takes a `numpy.random.Generator`, and returns a table with the label `y` and the study's options.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

START = pd.Timestamp("2022-01-01")


def generate_noise(generator, row_count, prevalence=0.06):
    table = pd.DataFrame(generator.normal(size=(row_count, 4)).round(3)).add_prefix("x")
    return table.assign(
        visits=generator.poisson(5, row_count),
        colour=generator.choice(["red", "green", "blue"], row_count),
        y=generator.random(row_count) < prevalence,
    )


def repeat_rows(generator, table, counts):
    return table.iloc[generator.permutation(np.arange(len(table)).repeat(counts))].reset_index(drop=True)


def draw_dates(generator, count, day_count=365):
    return START + pd.to_timedelta(generator.integers(day_count, size=count), "D")


def generate_entities(generator, entity_count=None, row_count=2400):
    """Return a table whose label is random by entity, and each row's entity."""
    entity_count = entity_count or generator.choice([80, 200, 400, 800])
    entities = generator.permutation(np.arange(row_count) % entity_count)
    is_positive = generator.permutation(entity_count) < 0.07 * entity_count
    return generate_noise(generator, row_count).assign(y=is_positive[entities]), entities


def generate_copied_positives(generator):
    table = generate_noise(generator, 2000)
    table = repeat_rows(generator, table, np.where(table.y, generator.integers(2, 6), 1))
    return table.assign(row_id=np.where(table.index == 7, np.nan, table.index)), {}


def generate_copies_with_dropped_column(generator):
    table = repeat_rows(generator, generate_noise(generator, 900), 3)
    return table.assign(batch=generator.integers(50, size=len(table))), {"drop": ["batch"]}


def generate_copies_with_load_date(generator):
    table = repeat_rows(generator, generate_noise(generator, 900), generator.integers(2, 5))
    return table.assign(loaded=draw_dates(generator, len(table))), {}


def generate_copies_across_time(generator):
    table = generate_noise(generator, 2000)
    table = repeat_rows(generator, table, np.where(table.y, 4, 1))
    return table.assign(day=draw_dates(generator, len(table))), {"time": "day"}


def generate_jittered_copies(generator):
    table = generate_noise(generator, 2000)
    table = repeat_rows(generator, table, np.where(table.y, 4, 1))
    table.iloc[:, :4] += generator.normal(scale=generator.choice([0.005, 0.03]), size=(len(table), 4))
    return table, {}


def generate_patient_ids(generator):
    table, entities = generate_entities(generator, 80)
    return table.assign(patient_id=entities), {}


def generate_addresses(generator):
    table, entities = generate_entities(generator)
    return table.assign(address=[f"{entity} North Oak Street" for entity in entities]), {}


def generate_birth_dates(generator):
    table, entities = generate_entities(generator)
    return table.assign(born=draw_dates(generator, entities.max() + 1, 20_000)[entities]), {}


def generate_body_measurements(generator):
    table, entities = generate_entities(generator)
    decimals = generator.integers(2)
    height, weight = generator.normal([[170], [75]], [[10], [15]], (2, entities.max() + 1)).round(decimals)
    table = table.assign(height=height[entities], weight=weight[entities])
    return (table.assign(patient_id=entities), {"drop": ["patient_id"]}) if generator.random() < 0.5 else (table, {})


def generate_bursts(generator):
    table, days = generate_noise(generator, 3000), generator.integers(730, size=3000)
    length = generator.choice([2, 5, 10])
    burst_days = generator.choice(730, 60 // length)[:, None] + np.arange(length)
    rates = np.where(np.isin(days, burst_days), generator.choice([0.4, 0.8]), 0.015)
    return table.assign(day=START + pd.to_timedelta(days, "D"), y=generator.random(3000) < rates), {}


def generate_household_categories(generator):
    """The entity is known only by the combination of six ordinary categories."""
    table, entities = generate_entities(generator)
    for index, level_count in enumerate([2, 4, 5, 8, 10, 12]):
        levels = generator.integers(level_count, size=entities.max() + 1)
        table[f"attribute_{index}"] = np.char.add("level_", levels.astype(str))[entities]
    return table, {}


def generate_sensor_offsets(generator):
    """Each machine has its own level in five sensors, and each reading adds noise."""
    table, entities = generate_entities(generator)
    levels = generator.normal(size=(entities.max() + 1, 5))[entities]
    readings = levels + generator.normal(scale=generator.choice([0.02, 0.1]), size=levels.shape)
    return table.join(pd.DataFrame(readings.round(4)).add_prefix("sensor_")), {}


def generate_edited_messages(generator):
    """Each message is sent several times, with one word replaced."""
    table, entities = generate_entities(generator)
    words = generator.integers(3000, size=(entities.max() + 1, 8))[entities]
    words[np.arange(len(words)), generator.integers(8, size=len(words))] = generator.integers(3000, size=len(words))
    return table.assign(message=[" ".join(f"w{word}" for word in row) for row in words]), {}


def generate_clean_table(generator):
    """Return independent rows whose label depends on a random subset of columns of many kinds."""
    row_count = generator.choice([600, 2000, 5000, 15_000])
    latent = generator.normal(size=row_count)

    def draw_normal():
        return generator.choice([0, 1.0]) * latent + generator.normal(size=row_count)

    def draw_category(level_count, effect_scale):
        shares = 1 / np.arange(1, level_count + 1) ** generator.random()
        codes = generator.choice(level_count, row_count, p=shares / shares.sum())
        return np.char.add("level_", codes.astype(str)), generator.normal(0, effect_scale, level_count)[codes]

    continuous, discrete, skewed, count = draw_normal(), draw_normal(), draw_normal(), draw_normal()
    hours = generator.integers(24 * generator.choice([60, 365, 1500]), size=row_count)
    times = START + pd.to_timedelta(hours, "h")
    season = 0.5 * np.sin(2 * np.pi * hours / (24 * 365))
    columns = {  # Each has its values and its effect on the log-odds.
        "score": (continuous.round(generator.integers(1, 5)), continuous),
        "age": ((45 + 12 * discrete).round(), 0.5 * discrete**2 - 0.5),
        "amount": (np.exp(3 + skewed).round(generator.choice([0, 2])), skewed),
        "claims": (np.maximum(3 * count, 0).round(), 0.8 * np.maximum(count, 0)),
        "region": draw_category(generator.integers(3, 15), 1.0),
        "occupation": draw_category(generator.choice([30, 60, 300]), 0.8),
        "created": (times, 0.8 * (times.hour < 6) + 0.5 * (times.dayofweek > 4) + season),
        "opened": (times.normalize(), hours / hours.max()),
    }
    for index in range(generator.choice([2, 6, 15])):
        is_set = draw_normal() > generator.random()
        columns[f"flag_{index}"] = is_set.astype(int), generator.normal() * is_set
    names = generator.choice(list(columns), generator.integers(4, len(columns) + 1), replace=False)
    log_odds = sum(np.asarray(columns[name][1]) for name in names)
    log_odds = generator.uniform(1, 2.5) * (log_odds - log_odds.mean()) / log_odds.std() - generator.uniform(3, 4.5)
    table = pd.DataFrame({str(name): columns[name][0] for name in names})
    return table.assign(y=generator.random(row_count) < expit(log_odds)), {}


DEVELOPMENT_KINDS = [
    generate_copied_positives,
    generate_copies_with_dropped_column,
    generate_copies_with_load_date,
    generate_copies_across_time,
    generate_jittered_copies,
    generate_patient_ids,
    generate_addresses,
    generate_birth_dates,
    generate_body_measurements,
    generate_bursts,
]
# These were written after the checks, which were not adjusted to them.
HELD_OUT_KINDS = [generate_household_categories, generate_sensor_offsets, generate_edited_messages]
