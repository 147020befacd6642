"""A Spark driver with two executors, each a process of its own with one core. It runs the manual's code."""

import os
import sys
import tempfile
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession
from serving import serve

from turnlog.runtime import Settings

EXECUTORS = 2
SPARK_HOME = Path(pyspark.__file__).parent


def session(scratch: str) -> SparkSession:
    """Start a cluster that listens on loopback only."""
    os.environ.update(
        SPARK_HOME=str(SPARK_HOME),
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_SCALA_VERSION="2.13",
        PYSPARK_PYTHON=sys.executable,
    )
    jars = f"{SPARK_HOME.parent}/delta/*"
    options = {
        "spark.driver.extraClassPath": f"{SPARK_HOME}/jars/*:{jars}",
        "spark.executor.extraClassPath": f"{SPARK_HOME}/jars/*:{jars}",
        "spark.driver.memory": "2g",
        "spark.executor.memory": "3g",
        "spark.executorEnv.PYTHONPATH": os.environ["PYTHONPATH"],
        "spark.local.dir": scratch,
        "spark.sql.warehouse.dir": scratch,
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "16",
        "spark.databricks.delta.snapshotPartitions": "2",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
    }
    return SparkSession.builder.master(f"local-cluster[{EXECUTORS}, 1, 3072]").config(map=options).getOrCreate()


def execute(code: str) -> None:
    """Run a piece of Python that may use `spark` and `url`."""
    exec(code, names)


def query(text: str) -> list[list[str]]:
    """Return a query's rows, with each value as text."""
    return [list(map(str, row)) for row in spark.sql(text).collect()]


def executors() -> int:
    """Return how many executors have joined the driver."""
    return len(spark.sparkContext._jsc.sc().statusTracker().getExecutorInfos()) - 1


if __name__ == "__main__":
    # The JVM inherits standard output, and what it prints must not pass for an answer.
    sys.stdout = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, session(folder) as spark:
        names = {"spark": spark, "url": Settings.load().lake_address()}
        serve(execute, query, executors)
