from bench.speed.jobs.ridge import seconds
from bench.speed.race import Job

JOB = Job("RidgeHead", seconds, backward=True)
