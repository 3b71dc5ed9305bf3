import { once } from 'node:events';
import {
  copyFileSync,
  existsSync,
  mkdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { crc32 } from 'node:zlib';
import {
  BucketNotFoundError,
  CorruptionError,
  FolderInUseError,
  ForeignFolderError,
  InvalidArgumentError,
  InvalidDurabilityLevel,
  open,
  UnsupportedFormatError,
} from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { decodeManifest, encodeManifest } from '../../dist/format/manifest.js';
import { program, start } from '../support/child.js';
import { isPending } from '../support/stall.js';
import { folderContents, inStore, rejects, storePath, tempFolder } from '../support/store.js';

const test = suite('opening a store');

const MANIFESTS = ['manifest-a', 'manifest-b'];
const invalid = (call, message) => rejects(call, InvalidArgumentError, 'INVALID_ARGUMENT', message);
const contentOf = (key) => async (_, docs) => (await docs.get(key)).content;

async function closedStore(options) {
  const dir = storePath();
  await inStore(dir, (_, docs) => docs.upsert('a', 'kept'), { vbuckets: 4, ...options });
  return dir;
}

async function refusesUntouched(dir, options, ErrorClass, code, message) {
  const before = folderContents(dir);
  const error = await rejects(open(dir, options), ErrorClass, code, message);
  assert.equal(folderContents(dir), before);
  return error;
}

/** Runs `work` while another process owns a new store. */
async function withOwner(work) {
  const dir = storePath();
  const owner = start(program('owner', dir));
  try {
    await once(owner.lines, 'line');
    await work(dir, owner);
  } finally {
    owner.child.kill('SIGKILL');
    await owner.ended;
  }
}

test('a store is created with its parents, and found again by path or URL', async () => {
  const dir = join(tempFolder(), 'a b', '%20é', 'orders');
  await inStore(dir, (_, docs) => docs.upsert('a', 1));
  assert.is(await inStore(pathToFileURL(dir), contentOf('a')), 1);
  assert.is(await inStore(`${dir}/`, (bucket) => bucket.name), 'orders');
});

test('a relative path stays right when the process changes directory', async () => {
  const [home, folder] = [process.cwd(), tempFolder()];
  process.chdir(folder);
  const opening = open('store');
  process.chdir(home);
  const bucket = await opening;
  await bucket.defaultCollection().upsert('a', 1);
  await bucket.close();
  assert.is(await inStore(join(folder, 'store'), contentOf('a')), 1);
});

test('create: false creates nothing', async () => {
  const folder = tempFolder();
  for (const dir of [folder, join(folder, 'missing')]) {
    await rejects(open(dir, { create: false }), BucketNotFoundError, 'BUCKET_NOT_FOUND', dir);
  }
  assert.equal(folderContents(folder), {});
});

test('a store that is only read is not written to', async () => {
  const dir = await closedStore({ collections: ['shop.orders'] });
  const before = folderContents(dir);
  assert.is(await inStore(dir, contentOf('a'), { collections: ['shop.orders'] }), 'kept');
  assert.equal(folderContents(dir), before);
});

test('a bad folder or option is refused before anything is created', async () => {
  const urls = ['data:,a', 'file:///a%2Fb'].map((text) => new URL(text));
  for (const folder of ['', undefined, 5, 'a\0b', 'couchbase://localhost', 'file:///a', ...urls]) {
    await invalid(open(folder), 'the folder must be a path');
  }
  const dir = storePath();
  const badValues = {
    vbuckets: [0, 1025, 1.5, '4'],
    maxExpiry: [-1, 2 ** 31],
    purgeInterval: [-1, NaN],
    cacheBytes: [-1, Infinity],
    maxLogBytes: [100, 2 ** 40],
    lockTimeout: [-1, '5'],
    waitIfBusy: [1],
    create: ['no'],
    onError: ['log'],
    collections: ['shop.orders', ['a.b.c'], [5]],
    durability: [3],
  };
  for (const [name, values] of Object.entries(badValues)) {
    for (const value of values) await invalid(open(dir, { [name]: value }), name);
  }
  await invalid(open(dir, { collections: ['shop.'] }), 'is not a collection name');
  await invalid(open(dir, { collections: ['_shop.a'] }), 'is not a scope name');
  await invalid(open(dir, 'fast'), 'options must be an object');
  const badLevel = open(dir, { durabilityLevel: 'majority' });
  await rejects(badLevel, InvalidDurabilityLevel, 'INVALID_DURABILITY_LEVEL', "'majority'");
  assert.not(existsSync(dir));
});

test('the number of vBuckets is fixed at creation', async () => {
  const total = (bucket) => bucket.stats().keyTables.total;
  assert.is(await inStore(storePath(), total), 1024);
  const dir = await closedStore({ vbuckets: 7 });
  const options = { vbuckets: 8, maxExpiry: 5 };
  await refusesUntouched(
    dir,
    options,
    InvalidArgumentError,
    'INVALID_ARGUMENT',
    /with 7 .* with 8/,
  );
  assert.is(await inStore(dir, total), 7);
  assert.is(await inStore(dir, contentOf('a'), { vbuckets: 7 }), 'kept');
});

test('an option that is left out keeps its stored value, and one that is given replaces it', async () => {
  const stored = { vbuckets: 4, maxExpiry: 900, purgeInterval: 60, durabilityLevel: 1 };
  const dir = await closedStore(stored);
  const settingsAfter = async (options) => {
    await inStore(dir, () => {}, options);
    return decodeManifest(readFileSync(join(dir, MANIFESTS[0])), '').settings;
  };
  const expires = async (_, docs) => {
    await docs.upsert('b', 1);
    return (await docs.get('b', { withExpiry: true })).expiryTime > 0;
  };
  assert.equal(await settingsAfter({ maxExpiry: undefined }), stored);
  assert.is(await inStore(dir, expires), true);
  assert.equal(await settingsAfter({ purgeInterval: 0 }), { ...stored, purgeInterval: 0 });
  assert.equal(await settingsAfter({ maxExpiry: 0 }), {
    ...stored,
    purgeInterval: 0,
    maxExpiry: 0,
  });
  assert.is(await inStore(dir, expires), false);
});

test("a folder in use is refused with its owner's pid", () =>
  withOwner(async (dir, { child }) => {
    for (const options of [{ maxExpiry: 5 }, { lockTimeout: 30 }]) {
      const message = `${dir} is in use by process ${child.pid}`;
      const error = await refusesUntouched(
        dir,
        options,
        FolderInUseError,
        'FOLDER_IN_USE',
        message,
      );
      assert.is(error.pid, child.pid);
    }
  }));

test('lockTimeout waits for the owner to close', () =>
  withOwner(async (dir, { child }) => {
    const reading = inStore(dir, contentOf('owner'), { lockTimeout: 60_000 });
    assert.ok(await isPending(reading));
    child.stdin.end();
    assert.is(await reading, child.pid);
  }));

test('the lock dies with its process, and a new branch of history begins', () =>
  withOwner(async (dir, { child, ended }) => {
    const uuid = () =>
      decodeManifest(readFileSync(join(dir, MANIFESTS[0])), '').failoverLogs[0].uuids[0];
    const uuidBefore = `${uuid()}`;
    child.kill('SIGKILL');
    await ended;
    await inStore(dir, async (bucket, docs) => {
      const { closedCleanly, replayedRecords } = bucket.stats().recovery;
      assert.equal([closedCleanly, replayedRecords], [false, 1]);
      const { content, cas } = await docs.get('owner');
      assert.is(content, child.pid);
      const next = await docs.upsert('owner', 0);
      assert.ok(BigInt(next.cas) > BigInt(cas));
      assert.is.not(next.token.toJSON().partition_uuid, uuidBefore);
    });
  }));

test('one process cannot open a folder twice, at once or by another name', async () => {
  const dir = storePath();
  const inUse = (call) => rejects(call, FolderInUseError, 'FOLDER_IN_USE', `${process.pid}`);
  const opens = [open(dir), open(dir)];
  const bucket = await Promise.any(opens);
  await inUse(Promise.all(opens));
  symlinkSync(dir, `${dir}-link`);
  await inUse(open(`${dir}-link`));
  // A refused open must not have released the owner's lock.
  await inUse(open(dir));
  await bucket.close();
});

for (const name of ['notes.txt', '.env', '000003.log', '20260101.log']) {
  test(`a folder that holds ${name} is foreign, and is left as it was`, async () => {
    const dir = tempFolder();
    writeFileSync(join(dir, name), 'not written by settledb');
    await refusesUntouched(dir, {}, ForeignFolderError, 'FOREIGN_FOLDER', name);
  });
}

test('a file is not a folder', async () => {
  const folder = tempFolder();
  const file = join(folder, 'data.db');
  writeFileSync(file, 'kept');
  for (const path of [file, join(file, 'store')]) {
    await rejects(open(path), ForeignFolderError, 'FOREIGN_FOLDER', 'is not a folder');
  }
  assert.is(readFileSync(file, 'utf8'), 'kept');
});

test('a fresh mount point or a .gitkeep counts as empty', async () => {
  const dir = tempFolder();
  mkdirSync(join(dir, 'lost+found'));
  writeFileSync(join(dir, '.gitkeep'), '');
  await inStore(dir, (_, docs) => docs.upsert('a', 1));
  assert.is(await inStore(dir, contentOf('a')), 1);
});

test("somebody else's files in a store's folder are left alone", async () => {
  const dir = await closedStore();
  const names = ['notes.txt', '20260101.log'];
  for (const name of names) writeFileSync(join(dir, name), 'kept');
  await inStore(dir, (_, docs) => docs.upsert('b', 1));
  for (const name of names) assert.is(readFileSync(join(dir, name), 'utf8'), 'kept');
});

test('a log that a crash left unlisted is cleared away', async () => {
  const dir = await closedStore();
  copyFileSync(join(dir, '00000001.log'), join(dir, '00000002.log'));
  assert.is(await inStore(dir, contentOf('a')), 'kept');
  assert.not(existsSync(join(dir, '00000002.log')));
});

test('data files without a manifest are refused, not taken for an empty store', async () => {
  const dir = await closedStore();
  for (const name of MANIFESTS) rmSync(join(dir, name));
  await refusesUntouched(dir, {}, CorruptionError, 'CORRUPTION', 'no manifest');
});

function withNextVersion(bytes) {
  bytes.writeUInt16LE(bytes.readUInt16LE(8) + 1, 8);
  bytes.writeUInt32LE(crc32(bytes.subarray(0, 28)), 28);
  return bytes;
}

const withUnknownFeature = (bytes) =>
  encodeManifest({ ...decodeManifest(bytes, ''), requiredFeatures: 2 ** 30 });

for (const [name, upgrade, files] of [
  ['a newer format', withNextVersion, MANIFESTS],
  ['a newer format in one manifest only', withNextVersion, MANIFESTS.slice(1)],
  ['an unknown required feature', withUnknownFeature, MANIFESTS],
]) {
  test(`a store with ${name} is refused and left as it was`, async () => {
    const dir = await closedStore();
    for (const file of files.map((each) => join(dir, each))) {
      writeFileSync(file, upgrade(readFileSync(file)));
    }
    const refusal = [UnsupportedFormatError, 'UNSUPPORTED_FORMAT', 'upgrade settledb'];
    await refusesUntouched(dir, { maxExpiry: 5 }, ...refusal);
    // Not "in use": the first attempt gave the lock back.
    await refusesUntouched(dir, {}, ...refusal);
  });
}

test.run();
