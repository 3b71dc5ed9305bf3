// Runs the uvu suites. With no option it runs what `npm test` does, and --crash, --e2e, --attached
// or --cluster runs that set instead. Arguments pick suites by any part of their path, such as `scan/`.
import { execFile } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { basename, dirname, join, sep } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs, stripVTControlCharacters } from 'node:util';

const FOLDER = fileURLToPath(new URL('.', import.meta.url));
const UVU = fileURLToPath(new URL('../node_modules/uvu/bin.js', import.meta.url));
/** Only so that a hang ends as a failure. */
const PROCESS_MS_MAX = 15 * 60_000;

/** These need etcd. */
const CLUSTER = /^cluster\//;
/** With --crash, these run at full length. */
const CRASH =
  /^crash\/|^(?:format\/decoders|migration\/interruptions|repair\/damage|replication\/losses|transactions\/(?:limits|serial-order))\./;
/** The part of those that `npm test` runs too. It leaves out the rest unless an argument picks them. */
const QUICK_CRASH = /^crash\/(?:equal-hashes|harness-disk|harness-replicas|sigkill|slow-disk)\./;
/** They go through other processes, sockets or files of input, copy many stores, or take long. They too are left out unless they are picked. */
const END_TO_END = new RegExp(
  [
    /^(?:cli|server|sharing)\//,
    /^compaction\/(?:compaction|upkeep)\./,
    /^feed\/gaps\./,
    /^migration\/damage\./,
    /^project\/(?:bench|docs)\./,
    /^repair\/(?!damage\.)/,
    /^replication\/(?:mending|processes|replication)\./,
    /^scan\/(?:queues|runs)\./,
    /^store\/(?:backup|backup-incremental|read-only)\./,
    /^subdoc\/long-documents\./,
    /^wal\/(?:descriptors|folder-ownership)\./,
  ]
    .map(({ source }) => source)
    .join('|'),
);
/** With --attached, these run through a bucket that is attached to the store's owner. */
const BEHAVIOUR = /^(?:api|feed|indexes|scan|subdoc|transactions)\//;
/** These start first, or one of them would be left running alone at the end. */
const SLOW =
  /soak|moves|commands|sigkill|harness-(?:replicas|simulated)|^(?:cli|compaction|replication|server|store)\//;

const { values, positionals: wanted } = parseArgs({
  options: {
    attached: { type: 'boolean' },
    cluster: { type: 'boolean' },
    crash: { type: 'boolean' },
    e2e: { type: 'boolean' },
  },
  allowPositionals: true,
});

// The tests bring their own certificates, and Node 20 would parse these at each of many starts.
delete process.env.NODE_EXTRA_CA_CERTS;
if (values.crash) process.env.LONG_RUNS = '1';
if (values.attached) process.env.ATTACHED = '1';

function isInSet(path) {
  if (values.attached) return BEHAVIOUR.test(path) && !CRASH.test(path);
  if (values.cluster) return CLUSTER.test(path);
  if (values.crash) return CRASH.test(path);
  if (values.e2e) return END_TO_END.test(path);
  if (CLUSTER.test(path)) return false;
  if (wanted.length > 0 || QUICK_CRASH.test(path)) return true;
  return !CRASH.test(path) && !END_TO_END.test(path);
}

/**
 * The suites of an area share a process, since loading and warming the engine costs more than many
 * a suite. Long suites get one each, so that they run side by side.
 */
const processOf = (path) => (values.cluster || values.crash ? path : `${dirname(path)}/`);

const suites = readdirSync(FOLDER, { recursive: true })
  .map((path) => path.replaceAll(sep, '/'))
  .filter((path) => path.endsWith('.test.js') && isInSet(path))
  .filter((path) => wanted.length === 0 || wanted.some((part) => path.includes(part)));
const queue = [...new Set(suites.map(processOf))].sort((a, b) => SLOW.test(b) - SLOW.test(a));
const totals = { Total: 0, Passed: 0, Skipped: 0 };
const failed = [];

async function runProcess(name) {
  const startedAt = performance.now();
  const paths = suites.filter((path) => processOf(path) === name);
  const pattern = `^(?:${paths.map((path) => basename(path)).join('|')})$`;
  const [error, output] = await new Promise((resolve) => {
    const options = { timeout: PROCESS_MS_MAX, killSignal: 'SIGKILL', maxBuffer: Infinity };
    const args = [UVU, join(FOLDER, dirname(paths[0])), pattern, '--no-color'];
    execFile(process.execPath, args, options, (...results) =>
      resolve([results[0], stripVTControlCharacters(results[1] + results[2])]),
    );
  });
  const countOf = (label) =>
    Number(output.match(new RegExp(`^  ${label}: +(\\d+)$`, 'm'))?.[1] ?? 0);
  for (const label in totals) totals[label] += countOf(label);
  // uvu prints a tally for each `test.run()`, so a suite that forgets that call has none.
  const haveAllRun = output.match(/ {2}\(\d+ \/ [1-9]\d*\)$/gm)?.length >= paths.length;
  const isOk =
    error === null && haveAllRun && countOf('Total') > 0 && countOf('Passed') === countOf('Total');
  const seconds = ((performance.now() - startedAt) / 1000).toFixed(1);
  console.log(
    `${isOk ? 'ok  ' : 'FAIL'} ${name} (${countOf('Passed')} / ${countOf('Total')}, ${seconds} s)`,
  );
  if (isOk) return;
  failed.push(name);
  console.log(output);
}

// One more than the cores, since suites spend part of their time waiting.
const lanes = Array.from({ length: availableParallelism() + 1 }, async () => {
  while (queue.length > 0) await runProcess(queue.shift());
});
await Promise.all(lanes);

console.log();
for (const [label, count] of Object.entries(totals))
  console.log(`  ${`${label}:`.padEnd(11)}${count}`);
console.log(`  Duration:  ${performance.now().toFixed(2)}ms`);
if (failed.length > 0) console.log(`\nFailed: ${failed.join(', ')}`);
if (failed.length > 0 || totals.Total === 0) process.exitCode = 1;
