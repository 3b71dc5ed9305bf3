// One trial: damage a copy of a store, then hold verify, salvage and the engine to what the damaged
// bytes allow. What they allow is worked out here, from the undamaged files and the list of writes.
import assert from 'node:assert/strict';
import { existsSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import {
  CollectionNotFoundError,
  CorruptionError,
  DocumentNotFoundError,
  open,
  RangeScan,
  ScopeNotFoundError,
} from 'settledb';
import { FILE_HEADER_BYTES } from '../../dist/format/file-header.js';
import { FRAME_HEADER_BYTES } from '../../dist/format/log-frame.js';
import { NO_VBUCKET } from '../../dist/format/record.js';
import { WITNESS_BYTES } from '../../dist/format/witness.js';
import { copyOf, EXISTING, layoutOf, salvage, verify, withinDeadline } from './damage.js';
import { bytesOf, harm, KINDS, PLANS } from './damage-harms.js';
import { collectionAt, damageSubjects, RAW } from './damage-subjects.js';
import { seeded } from './seeded.js';
import { checkpoint, folderContents, inStore, range, storePath } from './store.js';

const ABSENT = [DocumentNotFoundError, CollectionNotFoundError, ScopeNotFoundError];

/** Runs `count` trials of a plan, and counts their outcomes by file and harm. */
export async function runTrials(plan, count, firstSeed = 0) {
  const outcomes = {};
  const seeds = range(count)
    .map((at) => firstSeed + at)
    .values();
  const work = async () => {
    for (const seed of seeds) {
      const { label, outcome } = await runTrial(plan, seed);
      outcomes[label] ??= {};
      outcomes[label][outcome] = (outcomes[label][outcome] ?? 0) + 1;
    }
  };
  // Most of a trial's time is spent waiting for syncs.
  await Promise.all(range(4).map(work));
  return Object.fromEntries(Object.entries(outcomes).sort());
}

export async function runTrial(plan, seed) {
  const subjects = await damageSubjects();
  const subject = subjects[seed % subjects.length];
  const dir = copyOf(subject.dir);
  const harmed = harm(dir, subject, PLANS[plan], seeded(seed));
  try {
    const outcome = await withinDeadline(judge(new Trial(subject, dir, harmed, seed % 2 === 0)));
    return { label: harmed.length === 1 ? `${harmed[0].kind} ${harmed[0].how}` : plan, outcome };
  } catch (error) {
    const what = harmed.map(({ how, name }) => `${name} ${how}`).join(', ');
    const message = `runTrial('${plan}', ${seed}), ${subject.name}, ${what}: ${error.stack}`;
    throw new Error(message, { cause: error });
  } finally {
    rmSync(dirname(dir), { recursive: true, force: true });
  }
}

class Trial {
  constructor(subject, dir, harmed, backsUp) {
    Object.assign(this, { subject, dir, harmed, backsUp, isSingle: harmed.length === 1 });
    this.files = new Map(
      harmed.map(({ name }) => [name, [bytesOf(subject.dir, name), bytesOf(dir, name)]]),
    );
    // A bad frame that nothing claims was synced is where a crash may have struck.
    const { frames, manifest, logs, witness } = subject;
    const claims = frames
      .filter(
        ({ name, offset }) => !this.isTouched({ name, offset, end: offset + FRAME_HEADER_BYTES }),
      )
      .map(({ durableCommit }) => durableCommit);
    const witnessed = {
      name: 'witness',
      offset: FILE_HEADER_BYTES,
      end: FILE_HEADER_BYTES + WITNESS_BYTES,
    };
    if (witness !== undefined && !this.isTouched(witnessed)) claims.push(witness.durableCommit);
    const claimed = Math.max(manifest.durableCommit, ...claims);
    this.tear = frames.find((frame) => frame.firstCommit > claimed && this.isTouched(frame));
    this.state = subject.stateAt((this.tear?.firstCommit ?? Infinity) - 1);
    this.hasEmptiedLog = logs
      .slice(logs.indexOf(this.tear?.name))
      .some((name) => bytesOf(dir, name).length < FILE_HEADER_BYTES);
    // Past the log's end, anything but the zeros of its padding may be an unfinished write.
    this.logEnd = this.tear ?? { name: frames.at(-1)?.name, offset: frames.at(-1)?.end };
    const { name, offset } = this.logEnd;
    this.hasTornBytes = name !== undefined && bytesOf(dir, name).subarray(offset).some(Boolean);
    this.ids = [...new Set(subject.writes.map(({ id }) => id))];
  }

  isTouched({ name, offset, end }) {
    const [before, after] = this.files.get(name) ?? [];
    return (
      before !== undefined && !before.subarray(offset, end).equals(after.subarray(offset, end))
    );
  }

  /** Its head or its value is touched, or nothing says where the value is. */
  isDamaged(record) {
    const { apart } = record;
    const isUnmapped = apart?.maps.length > 0 && apart.maps.every((map) => this.isTouched(map));
    return this.isTouched(record) || (apart !== undefined && this.isTouched(apart)) || isUnmapped;
  }

  isNameless(record) {
    return this.isTouched({ ...record, end: record.valueAt });
  }

  isKept({ commit, firstCommit = commit }) {
    return this.tear === undefined || firstCommit < this.tear.firstCommit;
  }

  /** The harmed files whose damage no crash could explain. */
  get damagedFiles() {
    const { logs, frames, records, runs, valueFiles } = this.subject;
    const relied = [
      ...[...frames, ...records].filter((each) => this.isKept(each)),
      // Nothing finds the value of a record whose head is damaged.
      ...records.filter((each) => each.apart && !this.isTouched(each)).map(({ apart }) => apart),
      ...valueFiles.flatMap(({ maps }) => maps),
      ...runs.map(({ name, length }) => ({ name, offset: 0, end: length })),
      { name: 'codebooks', offset: 0, end: Infinity },
    ];
    const cut = valueFiles.filter(({ name, length }) => bytesOf(this.dir, name).length < length);
    const heads = [...logs, ...[...records, ...valueFiles].map(({ name }) => name)].map((name) => ({
      name,
      offset: 0,
      end: FILE_HEADER_BYTES,
    }));
    const names = [...relied, ...heads]
      .filter((each) => this.isTouched(each))
      // A crash can leave a codebook with no spare copy, until a record needs it.
      .filter(
        ({ name }) => name !== 'codebooks' || this.isSingle || existsSync(join(this.dir, name)),
      )
      .map(({ name }) => name);
    const manifests = this.harmed.filter(({ kind }) => kind === 'manifest').map(({ name }) => name);
    return [...new Set([...names, ...manifests, ...cut.map(({ name }) => name)])]
      .map((name) => join(this.dir, name))
      .sort();
  }
}

async function judge(trial) {
  const before = folderContents(trial.dir);
  const verified = await verify(trial.dir);
  const salvaged = await salvage(trial.dir);
  checkStamps(trial, salvaged);
  rmSync(dirname(salvaged.target), { recursive: true });
  assert.deepEqual(folderContents(trial.dir), before, 'verify or salvage changed the store');
  checkVerify(trial, verified);
  assert.deepEqual(salvaged.totals, verified.totals);
  checkSalvage(trial, salvaged);
  return checkEngine(trial, verified);
}

function checkVerify(trial, { damage, note }) {
  const flagged = [...new Set(damage.map(({ file }) => file))].sort();
  if (trial.isSingle) assert.deepEqual(flagged, trial.damagedFiles);
  else
    assert.deepEqual(
      trial.damagedFiles.filter((file) => !flagged.includes(file)),
      [],
    );
  if (trial.isSingle && trial.hasTornBytes) {
    assert.ok(
      note.some(({ offset }) => offset === trial.logEnd.offset),
      'the torn tail is not reported',
    );
  }
}

/** Each record of the copy has the CAS and the rev of a write to its key, and no intact tombstone is left out. */
function checkStamps(trial, { target }) {
  const stampOf = ({ key, kind, casSeconds, casNanos, rev }) =>
    [key, kind, casSeconds, casNanos, rev].join();
  const copied = new Set(
    layoutOf(target)
      .records.filter(({ vbucket }) => vbucket !== NO_VBUCKET)
      .map(stampOf),
  );
  const written = new Set(trial.subject.writes.map(stampOf));
  assert.deepEqual(
    [...copied].filter((stamp) => !written.has(stamp)),
    [],
  );
  if (!trial.isSingle || trial.harmed[0].kind === 'log') return;
  const intact = [...trial.state.values()].filter((last) => last.name && !trial.isDamaged(last));
  assert.deepEqual(
    intact.map(stampOf).filter((stamp) => !copied.has(stamp)),
    [],
  );
}

function checkSalvage(trial, { documents, lost, doubtful, totals }) {
  const { subject, state } = trial;
  // A collection whose creation is lost comes back under its id.
  const named = (id) =>
    id.replace(/^lost-found\.collection-(\d+)/, (_, number) => {
      return subject.writes.find(({ collectionId }) => collectionId === +number).id.split('/')[0];
    });
  const copies = new Map([...documents].map(([id, document]) => [named(id), document]));
  const [lostIds, doubtfulIds] = [lost.map(named), doubtful.map(named)];
  // No crash removes a log, so then even its unclaimed writes must be accounted for.
  const truth = trial.hasEmptiedLog ? subject.finalState : state;
  assert.equal(totals.documents, copies.size);

  for (const id of new Set([...trial.ids, ...copies.keys()])) {
    const copy = copies.get(id);
    const last = state.get(id);
    if (last !== undefined && !trial.isDamaged(last) && (trial.isSingle || copy === undefined)) {
      const isDropped = !subject.finalState.has(id) && copy === undefined;
      if (!isDropped) assert.deepEqual(copy, last.document, `${id} is intact and was not copied`);
    }
    if (isDeepStrictEqual(copy, truth.get(id)?.document)) continue;
    if (copy === undefined) {
      assert.ok(lostIds.includes(id) || !totals.isComplete, `${id} is silently missing`);
    } else {
      assert.ok(doubtfulIds.includes(id), `${id} is out of date and not listed`);
      const wasWritten = (write) => write.id === id && isDeepStrictEqual(write.document, copy);
      assert.ok(subject.writes.some(wasWritten), `${id} was never written so`);
    }
  }
  if (trial.isSingle && trial.harmed[0].kind !== 'log') {
    const expected = [...state.values()].filter((each) => each.document && trial.isDamaged(each));
    assert.deepEqual(lostIds.sort(), expected.map(({ id }) => id).sort());
    assert.deepEqual([doubtful, totals.isComplete], [[], true]);
  }
}

async function checkEngine(trial, verified) {
  const { dir, subject, tear } = trial;
  const expected = new Map([...trial.state].map(([id, { document }]) => [id, document]));
  let bucket;
  try {
    bucket = await open(dir, EXISTING);
  } catch (error) {
    checkCorruption(trial, error);
    const { kind, how, name } = trial.harmed[0];
    // Only a store that crashed can have lost a write that nothing claims.
    const mayLackRecords =
      !subject.manifest.closed || subject.frames.some((frame) => frame.name === name);
    const mayRefuse = kind === 'log' && how !== 'flip' && mayLackRecords;
    assert.ok(mayRefuse || !trial.isSingle, `the whole store was refused: ${error.message}`);
    return 'open refused';
  }

  let failed;
  try {
    failed = await readAll(trial, bucket, expected);
    const { documents, recovery } = bucket.stats();
    if (trial.isSingle) assert.equal(recovery.tornBytes > 0, trial.hasTornBytes);
    if (failed.length === 0) assert.equal(documents, [...expected.values()].filter(Boolean).length);
    await scanAll(trial, bucket, expected);
    await followFeed(trial, bucket, expected);
    if (trial.backsUp) await backUp(trial, bucket, expected, failed);
    await writeOver(trial, bucket, expected, failed);
    await checkpoint(bucket);
    await readAll(trial, bucket, expected);
    await scanAll(trial, bucket, expected);
    await bucket.compact().catch((error) => checkCorruption(trial, error));
  } finally {
    await bucket.close();
  }
  assert.ok(failed.length === 0 || verified.totals.damage > 0, 'verify missed a failing read');

  const failedLater = await inStore(
    dir,
    (reopened) => scanAll(trial, reopened, expected).then(() => readAll(trial, reopened, expected)),
    EXISTING,
  );
  const after = await verify(dir);
  if (
    trial.isSingle &&
    !subject.records.some((each) => trial.isDamaged(each) && trial.isKept(each))
  ) {
    // These stay until their file is next rewritten.
    const isLasting = ({ file, offset }) =>
      ((KINDS.segment.test(file) || KINDS.run.test(file)) && offset === 0) ||
      subject.valueFiles.some(({ name }) => file === join(dir, name));
    const left = [...after.damage, ...after.note].filter((each) => !isLasting(each));
    assert.deepEqual(left, [], 'what lost no record did not heal');
  }
  if (trial.isSingle && failedLater.length === 0)
    assert.deepEqual(after.lost, [], 'a replaced document is still listed');
  if (tear !== undefined) return trial.hasTornBytes ? 'tail cut' : 'tail gone';
  if (failed.length === 0) return 'all right';
  return failedLater.length === 0 ? 'keys fail' : 'vBucket fails';
}

/** Every read is right or names a damaged file. Returns the ids of those that fail. */
async function readAll(trial, bucket, expected) {
  const failed = [];
  for (const id of new Set([...trial.ids, ...expected.keys()])) {
    const [path, key] = id.split('/');
    let answer;
    try {
      const options = { transcoder: RAW, withExpiry: true };
      const { content, expiryTime } = await collectionAt(bucket, path).get(key, options);
      answer = { ...content, expiry: expiryTime };
    } catch (error) {
      if (!ABSENT.includes(error.constructor)) {
        checkCorruption(trial, error);
        assert.ok(
          !trial.isSingle || mayFail(trial, id),
          `${id} fails needlessly: ${error.message}`,
        );
        failed.push(id);
        continue;
      }
    }
    const { body, flags, expiry } = expected.get(id) ?? {};
    assert.deepEqual(answer, body && { body, flags, expiry }, `${id} reads wrong`);
  }
  return failed;
}

/** A scan gives exactly its collection's keys, or names a damaged file. Only a damaged head may stop it. */
async function scanAll(trial, bucket, expected) {
  const live = [...expected].filter(([, document]) => document).map(([id]) => id.split('/'));
  for (const path of new Set(live.map(([each]) => each))) {
    let found;
    try {
      found = await collectionAt(bucket, path).scan(new RangeScan(), { idsOnly: true });
    } catch (error) {
      checkCorruption(trial, error);
      const mayStop = trial.subject.records.some((each) => trial.isNameless(each));
      assert.ok(!trial.isSingle || mayStop, `a scan fails needlessly: ${error.message}`);
      continue;
    }
    const keys = live.filter(([each]) => each === path).map(([, key]) => key);
    assert.deepEqual(
      found.map(({ id }) => id),
      keys.sort(),
      `a scan of ${path} is wrong`,
    );
  }
}

/** The whole change feed adds up to the documents, or stops with an error that names a damaged file. */
async function followFeed(trial, bucket, expected) {
  const bodies = new Map();
  try {
    for await (const change of bucket.changes({ transcoder: RAW, includeDrops: true })) {
      if (change.type === 'drop') continue;
      const id = `${change.scope}.${change.collection}/${change.key}`;
      if (change.type === 'mutation') bodies.set(id, Buffer.from(change.content.body));
      else bodies.delete(id);
    }
  } catch (error) {
    checkCorruption(trial, error);
    const mayStop = trial.subject.records.some((each) => trial.isDamaged(each));
    return assert.ok(!trial.isSingle || mayStop, `the feed fails needlessly: ${error.message}`);
  }
  const live = [...expected].filter(([, document]) => document);
  assert.deepEqual(bodies, new Map(live.map(([id, { body }]) => [id, body])), 'the feed is wrong');
}

/** A backup is refused, or else gives every document. */
async function backUp(trial, bucket, expected, failed) {
  const target = storePath();
  try {
    await bucket.backup(target);
    const readCopy = (copy) =>
      scanAll(trial, copy, expected).then(() => readAll(trial, copy, expected));
    assert.deepEqual(await inStore(target, readCopy, EXISTING), []);
  } catch (error) {
    checkCorruption(trial, error);
    const isCut = trial.harmed.some(
      ({ kind, how }) =>
        ['segment', 'values', 'generation'].includes(kind) && (how === 'cut' || how === 'missing'),
    );
    const mayRefuse = !trial.isSingle || failed.length > 0 || isCut;
    assert.ok(mayRefuse, `a backup is refused needlessly: ${error.message}`);
  } finally {
    rmSync(dirname(target), { recursive: true, force: true });
  }
}

/** A key fails if its own record is damaged, or a record of its vBucket that no index names. */
function mayFail(trial, id) {
  const last = trial.state.get(id);
  if (last?.document !== undefined && trial.isDamaged(last)) return true;
  const { vbucket } = trial.subject.writes.find((write) => write.id === id);
  return trial.subject.records.some(
    (each) => each.vbucket === vbucket && KINDS.log.test(each.name) && trial.isNameless(each),
  );
}

/** A damaged document can be replaced or removed, and the store goes on taking writes. */
async function writeOver(trial, bucket, expected, failed) {
  const others = trial.ids.filter((id) => expected.get(id) !== undefined).slice(0, 8);
  await Promise.all(
    [...new Set([...failed, ...others])].map(async (id, index) => {
      const [path, key] = id.split('/');
      const document = index % 3 === 0 ? undefined : { body: Buffer.from(id), flags: 7, expiry: 0 };
      const collection = collectionAt(bucket, path);
      try {
        await (document
          ? collection.upsert(key, document, { transcoder: RAW })
          : collection.remove(key));
        expected.set(id, document);
      } catch (error) {
        checkCorruption(trial, error);
        assert.ok(failed.includes(id), `${id} can be read and not written`);
      }
    }),
  );
}

function checkCorruption(trial, error) {
  if (!(error instanceof CorruptionError)) throw error;
  assert.ok(Number.isInteger(error.offset));
  // A checkpoint or a compaction carries a damaged record to another file.
  const hasHarmed = (...kinds) => trial.harmed.some(({ kind }) => kinds.includes(kind));
  const hasMoved = KINDS.segment.test(error.file)
    ? hasHarmed('log', 'segment')
    : KINDS.values.test(error.file) && hasHarmed('log', 'values', 'generation');
  const isHarmed = trial.harmed.some(({ name }) => error.file === join(trial.dir, name));
  assert.ok(isHarmed || hasMoved, `the error blames an intact file: ${error.message}`);
}
