/** The process that gets killed. It says when that is due, and works on until it happens. */
import { openSync, writeFileSync, writeSync } from 'node:fs';
import { open } from '../../../engine/sharing/open.js';
import { systemClock } from '../../../wal/io/clock.js';
import { Random } from '../random.js';
import { follow } from '../workload/consumer.js';
import type { JournalEntry } from '../workload/journal.js';
import type { Host } from '../workload/operation.js';
import type { Plan } from '../workload/plan.js';
import { Workload } from '../workload/workload.js';

/** So that it ends even if its parent has gone. */
const CALLS_PAST_DUE_MAX: number = 2000;
/** A busy machine must not make calls time out, which the model would take for failures. */
const TIMEOUT_MS: number = 300_000;

export interface VictimOrders {
  folder: string;
  backupsFolder: string;
  /** Outside the file system under test. */
  journalFile: string;
  plan: Plan;
  seed: number;
  /** Where the feed's consumer had got to. */
  cursor: string | undefined;
  /** The kill is due at this call. At 0 it strikes while the store opens. */
  dueAtCall: number;
}

const { folder, backupsFolder, journalFile, plan, seed, cursor, dueAtCall } = JSON.parse(
  process.argv[2]!,
) as VictimOrders;
const journal = openSync(journalFile, 'a');

function reach(call: number): void {
  if (call === dueAtCall) writeSync(process.stdout.fd, 'due\n');
}

function note(entry: JournalEntry): void {
  writeFileSync(journal, `${JSON.stringify(entry)}\n`);
  if (entry.type === 'call') reach(entry.id);
}

reach(0);
const bucket = await open(folder, plan.options);
const host: Host = {
  clock: systemClock,
  backupsFolder,
  timeoutMs: TIMEOUT_MS,
  countIfPooled: (_, call) => call(),
  note,
};
const random = new Random(seed);
if (plan.followsFeed) void follow(bucket, plan.options, cursor, random.fork(), host);
await new Workload(bucket, plan, random, host).run(dueAtCall + CALLS_PAST_DUE_MAX);
process.kill(process.pid, 'SIGKILL');
