import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { DurabilityLevel } from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { outputOf, program } from '../support/child.js';
import { storePath } from '../support/store.js';

const test = suite('syncs, as strace sees them');

const KEY = /key-\d+-\d+-end/g;
const hasStrace = spawnSync('strace', ['-V']).error?.code !== 'ENOENT';
const traced = hasStrace ? test : test.skip;
if (!hasStrace) console.warn('SKIPPED: the order of syncs and acknowledgements. Install strace.');

/**
 * Each successful call with the lines on which it began and ended. strace holds a thread at both
 * points while it prints, so whatever a call's result causes is on a later line.
 */
function parseTrace(text) {
  const calls = [];
  const unfinished = new Map();
  text.split('\n').forEach((line, index) => {
    const [, thread, name, path] = line.match(/^(\d+) +(?:(\w+)\(\d+<(.*?)>|<\.\.\. )/) ?? [];
    if (thread === undefined) return;
    if (name !== undefined) unfinished.set(thread, { name, path, line, began: index });
    if (/\) += \d+( \(DELAYED\))?$/.test(line))
      calls.push({ ...unfinished.get(thread), ended: index });
  });
  return calls;
}

async function trace(workload) {
  const dir = storePath();
  const file = `${dir}.trace`;
  const flags = ['-f', '-y', '-s', '1000000', '-e', 'trace=pwrite64,fdatasync,write', '-o', file];
  // Holds each sync for 2 ms, so that writes can overlap it on the fastest disk.
  flags.push('-e', 'inject=fdatasync:delay_enter=2000');
  const writers = program('traced-writers', JSON.stringify({ dir, ...workload }));
  await outputOf(['strace', '--seccomp-bpf', ...flags, ...writers]);
  const calls = parseTrace(readFileSync(file, 'latin1'));

  const onLog = (name) => calls.filter((call) => call.name === name && call.path.endsWith('.log'));
  const syncs = onLog('fdatasync');
  const writeOf = new Map(
    onLog('pwrite64').flatMap((write) => (write.line.match(KEY) ?? []).map((key) => [key, write])),
  );
  const acks = calls.filter(({ name, line }) => name === 'write' && line.includes('"ack key-'));
  assert.is(acks.length, workload.writers * workload.rounds);

  /** For each acknowledgement, a sync of its file that began after its write and ended before it. */
  const covering = acks.map((ack) => {
    const write = writeOf.get(ack.line.match(KEY)[0]);
    assert.ok(write?.ended < ack.began, `no write to the log before ${ack.line}`);
    return syncs.find(
      (sync) => sync.path === write.path && sync.began > write.ended && sync.ended < ack.began,
    );
  });
  const firstWrite = writeOf.values().next().value;
  return {
    acks: acks.length,
    uncovered: covering.filter((sync) => sync === undefined).length,
    syncs: syncs.filter((sync) => sync.began > firstWrite.ended).length,
    writtenDuringSync: [...writeOf.values()].filter(({ ended }) =>
      syncs.some((sync) => sync.began < ended && ended < sync.ended),
    ).length,
    logFiles: new Set([...writeOf.values()].map(({ path }) => path)).size,
  };
}

traced(
  '256 PersistToMajority writers share a sync, and each is acknowledged after it',
  async () => {
    const rounds = 4;
    const { acks, uncovered, syncs } = await trace({
      writers: 256,
      rounds,
      durabilityLevel: DurabilityLevel.PersistToMajority,
    });
    console.log(
      `\n  ${acks} acknowledgements to 256 writers, ${syncs} calls of fdatasync on the log`,
    );
    assert.is(uncovered, 0);
    assert.ok(syncs <= 2 * rounds, `${syncs} syncs in ${rounds} rounds`);
  },
);

traced('a write that is made during a sync waits for the next one', async () => {
  const { uncovered, writtenDuringSync } = await trace({
    writers: 32,
    rounds: 8,
    durabilityLevel: DurabilityLevel.PersistToMajority,
    staggered: true,
  });
  assert.is(uncovered, 0);
  assert.ok(writtenDuringSync > 0);
});

traced(
  'the sync is of the file that holds the write, as the log moves from file to file',
  async () => {
    const { uncovered, logFiles } = await trace({
      writers: 64,
      rounds: 6,
      durabilityLevel: DurabilityLevel.MajorityAndPersistOnMaster,
      options: { vbuckets: 2, maxLogBytes: 16 * 1024 },
    });
    assert.is(uncovered, 0);
    assert.ok(logFiles >= 3, `${logFiles} log files`);
  },
);

traced('a write at level None is acknowledged after its write and ahead of its sync', async () => {
  const { uncovered } = await trace({ writers: 16, rounds: 4, durabilityLevel: 0 });
  assert.ok(uncovered > 0);
});

test.run();
