/** One run of the built-in workload in real processes: a new store, crashed twice. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { open } from '../../../engine/sharing/open.js';
import { nodeDisk } from '../../../wal/io/node-disk.js';
import { checkLastBackup } from '../backup-check.js';
import { checkCounts, checkFeed, checkListings, probe, readUndamaged } from '../bucket-checks.js';
import { checkFiles } from '../file-checks.js';
import { buildHistory, type History } from '../model/history.js';
import { Mirror } from '../model/mirror.js';
import { checkPrefix, type Crash, type CrashKind, type Verdict } from '../model/prefix.js';
import { Random } from '../random.js';
import { countCrash, type CrashReport } from '../report.js';
import { during, Violation } from '../violation.js';
import type { JournalEntry } from '../workload/journal.js';
import { NEW_STORE, type Plan, randomPlan } from '../workload/plan.js';
import { ext4Site, plainSite } from './site.js';
import type { VictimOrders } from './victim.js';

const VICTIM: string = fileURLToPath(new URL('victim.js', import.meta.url));
const STORE_NAME: string = 'store';
const BACKUPS_NAME: string = 'backups';
const LIVES: number = 2;
const CALLS_MAX: number = 400;
const KILLED_WHILE_OPENING_SHARE: number = 0.1;
const KILL_DELAY_MS_MAX: number = 10;
const HUNG_AFTER_MS: number = 120_000;

export async function runForReal(
  seed: number,
  report: CrashReport,
  kind: CrashKind,
): Promise<void> {
  const workspace = mkdtempSync(join(tmpdir(), 'settledb-crashtest-'));
  const makeSite = kind === 'power' ? ext4Site : plainSite;
  const remove = (): void => rmSync(workspace, { recursive: true });
  const site = await makeSite(workspace).catch((error: unknown) => {
    remove();
    throw error;
  });
  try {
    const random = new Random(seed);
    const plan = randomPlan(random);
    let baseline = NEW_STORE;
    let mirror = new Mirror();
    for (let life = 1; life <= LIVES; life++) {
      const name = `life ${life}`;
      const isOpening = random.chance(KILLED_WHILE_OPENING_SHARE);
      const orders = {
        folder: join(site.folder, STORE_NAME),
        backupsFolder: join(site.folder, BACKUPS_NAME),
        journalFile: join(workspace, `journal-${life}`),
        plan,
        cursor: mirror.cursor,
        seed: random.integer(0, 2 ** 31),
        dueAtCall: isOpening ? 0 : random.integer(1, CALLS_MAX),
      };
      const journal = await during(name, () => runVictim(orders, random));
      await site.crash();

      // A copy is checked, so that the next life meets the store as the crash left it.
      const copy = join(workspace, `copy-${life}`);
      if (existsSync(site.folder)) cpSync(site.folder, copy, { recursive: true });
      const verdict = await during(name, async () => {
        const history = buildHistory(baseline, journal);
        const backupSite = { backupsFolder: join(copy, BACKUPS_NAME), open, now: Date.now };
        if (await checkLastBackup(history, journal.length, backupSite)) report.backups++;
        mirror = mirror.after(journal);
        const folder = join(copy, STORE_NAME);
        const found = await checkStore(folder, plan, history, mirror, { kind, at: journal.length });
        await checkFiles(nodeDisk, folder, report.storage);
        return found;
      });
      baseline = verdict.baseline;
      countCrash(report, kind);
      report.unsyncedWritesLost += verdict.lostWrites;
    }
  } finally {
    await site.close();
    remove();
  }
}

async function runVictim(orders: VictimOrders, random: Random): Promise<JournalEntry[]> {
  writeFileSync(orders.journalFile, '');
  const child = spawn(process.execPath, [VICTIM, JSON.stringify(orders)], {
    stdio: ['ignore', 'pipe', 'pipe'],
    timeout: HUNG_AFTER_MS,
  });
  let errors = '';
  child.stderr.on('data', (text) => (errors += text));
  const delayMs = random.integer(0, KILL_DELAY_MS_MAX);
  child.stdout.once('data', () => setTimeout(() => child.kill('SIGKILL'), delayMs));
  const [code, signal] = await once(child, 'close');
  if (signal !== 'SIGKILL') {
    throw new Violation('liveness', `the writer hung or ended early (${signal ?? code}) ${errors}`);
  }

  // The kill may have cut the last line short.
  const lines = readFileSync(orders.journalFile, 'utf8').split('\n').slice(0, -1);
  const journal = lines.map((line) => JSON.parse(line) as JournalEntry);
  for (const entry of journal) {
    if (entry.type === 'call' || entry.failure === undefined) continue;
    throw new Violation('liveness', `a call failed with ${entry.failure}`);
  }
  return journal;
}

async function checkStore(
  folder: string,
  { options }: Plan,
  history: History,
  mirror: Mirror,
  crash: Crash,
): Promise<Verdict> {
  const bucket = await open(folder, options);
  let verdict: Verdict;
  try {
    const contents = await readUndamaged(bucket);
    verdict = checkPrefix(history, crash, contents, Date.now());
    checkCounts(bucket, contents);
    await checkListings(bucket, contents, Date.now);
    await checkFeed(bucket, options, mirror, contents, Date.now());
    await probe(bucket, contents, verdict.baseline.casMax);
  } finally {
    await bucket.close();
  }
  return verdict;
}
