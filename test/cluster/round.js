// One round of failures in a cluster of three under traffic: a kill, a pause, and a new node.
import * as assert from 'uvu/assert';

/** The limit that docs/cluster.md gives for a round. */
const RESUME_MS_MAX = 10_000;

/** Gives how long it took until every shard took durable writes again. */
async function outage(cluster, traffic, victim, signal) {
  await traffic.resumedAfter(performance.now());
  const readsBefore = traffic.reads;
  const faultAt = performance.now();
  victim.child.kill(signal);
  // The signal takes a moment, in which the victim may still acknowledge a write.
  const resumeMs = await traffic.resumedAfter(faultAt, faultAt + 200);
  await cluster.reaches(
    'the node is replaced',
    ({ nodes }) => !nodes.some(({ id }) => id === victim.id),
  );
  assert.ok(traffic.reads > readsBefore);
  assert.ok(resumeMs < RESUME_MS_MAX, `after ${signal}, writes resumed in ${resumeMs} ms`);
  return resumeMs;
}

/** It starts and ends with three nodes. `pick` chooses one of a list. */
export async function round(cluster, traffic, pick) {
  const killed = pick(cluster.nodes);
  const killMs = await outage(cluster, traffic, killed, 'SIGKILL');
  // A second failure among the two that are left would leave no majority to write to.
  await cluster.start(killed);
  await cluster.settled();

  const paused = pick(cluster.nodes);
  const pauseMs = await outage(cluster, traffic, paused, 'SIGSTOP');
  paused.child.kill('SIGCONT');
  await cluster.settled();

  const startedAt = performance.now();
  await cluster.grow(1);
  const joinMs = performance.now() - startedAt;
  assert.is(await pick(cluster.nodes).stop(), 0);
  await cluster.settled();
  assert.equal(traffic.failedReads, [], `getAnyReplica failed: ${traffic.failedReads.join('; ')}`);
  return { killMs, pauseMs, joinMs };
}
