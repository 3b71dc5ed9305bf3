// The simulated disk does each thing that a real one may do, and nothing to synced bytes.
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { FileSystem } from '../../dist/test/harness/machine/file-system.js';
import { readFile, withFile, writeFully, writeSyncedFile } from '../../dist/wal/io/disk.js';
import { cutPower, onMachine, Random, syncedPart } from '../support/simulated.js';
import { range } from '../support/store.js';

const SECTOR = 512;
const [SYNCED, UNSYNCED, FREED] = ['s', 'u', 'f'].map((letter) => Buffer.alloc(SECTOR, letter));

function bytesIn(image, path) {
  const files = new FileSystem(image);
  return files.file(files.findFile(path, 'open')).cached.bytes;
}

/** A letter for each sector: its filling, 0 for zeros, or ? for anything else. */
function sectorsOf(bytes) {
  return range(Math.ceil(bytes.length / SECTOR))
    .map((index) => new Set(bytes.subarray(index * SECTOR, (index + 1) * SECTOR)))
    .map(([byte, other]) => (other !== undefined ? '?' : String.fromCharCode(byte || 0x30)))
    .join('');
}

function outcomes(image, describe) {
  return [...new Set(range(400).map((seed) => describe(cutPower(image, new Random(seed)))))].sort();
}

async function syncedFile(disk, path, bytes) {
  await writeSyncedFile(disk, path, bytes);
  await disk.syncDirectory('/');
}

test('a power cut keeps, loses, reorders and garbles unsynced sectors, and no others', async () => {
  const image = await onMachine(async ({ disk }) => {
    await syncedFile(disk, '/old', Buffer.concat([FREED, FREED, FREED]));
    await disk.remove('/old');
    await syncedFile(disk, '/file', SYNCED);
    const fd = disk.open('/file', 'write');
    for (const index of [1, 2]) writeFully(disk, fd, UNSYNCED, SECTOR, index * SECTOR);
  });
  const seen = outcomes(image, (cut) => sectorsOf(bytesIn(cut, '/file')));
  for (const outcome of ['s', 'su', 'suu', 's0u', 's?u', 'su0', 'suf']) {
    assert.ok(seen.includes(outcome), `${outcome} is not among ${seen}`);
  }
  assert.ok(seen.every((outcome) => outcome.startsWith('s')));
});

test('a power cut may undo any create, rename or removal until the directory is synced', async () => {
  const names = (image) => new FileSystem(image).list('/').join(' ');
  const changed = await onMachine(async ({ disk }) => {
    for (const name of ['/from', '/removed']) await syncedFile(disk, name, SYNCED);
    await writeSyncedFile(disk, '/created', SYNCED);
    await disk.rename('/from', '/to');
    await disk.remove('/removed');
  });
  const seen = outcomes(changed, names);
  assert.is(seen.length, 2 ** 3);
  assert.ok(seen.every((listed) => listed.includes('from') !== listed.includes('to')));
  const synced = await onMachine(({ disk }) => disk.syncDirectory('/'), changed);
  assert.equal(outcomes(synced, names), ['created to']);
});

test('a sync covers only what was written before it began', async () => {
  const image = await onMachine(async ({ disk }) => {
    await syncedFile(disk, '/file', Buffer.alloc(0));
    await withFile(disk, '/file', 'write', (fd) => {
      writeFully(disk, fd, SYNCED, SECTOR, 0);
      const sync = disk.sync(fd);
      writeFully(disk, fd, UNSYNCED, SECTOR, SECTOR);
      return sync;
    });
  });
  assert.is(sectorsOf(bytesIn(syncedPart(image), '/file')), 's');
});

for (const reverts of [false, true]) {
  test(`a retried sync succeeds without the pages, which the cache ${reverts ? 'drops' : 'keeps'}`, async () => {
    const bytes = Buffer.concat(range(64).map(() => UNSYNCED));
    let losses = 0;
    await onMachine(async (machine) => {
      const { disk } = machine;
      disk.revertsAfterFailedSync = reverts;
      for (const path of range(10).map((index) => `/${index}`)) {
        await withFile(disk, path, 'write', async (fd) => {
          writeFully(disk, fd, bytes, bytes.length, 0);
          disk.fault = () => 'EIO';
          assert.is((await disk.sync(fd).catch((error) => error)).code, 'EIO');
          disk.heal();
          await disk.sync(fd);
        });
        await disk.syncDirectory('/');
        const durable = bytesIn(syncedPart(machine.image()), path);
        assert.ok((await readFile(disk, path)).equals(reverts ? durable : bytes));
        if (!durable.equals(bytes)) losses++;
      }
    });
    assert.ok(losses > 0);
  });
}

test('reads and writes come up short, and a full disk takes what fits', () =>
  onMachine(async ({ disk }) => {
    const fd = disk.open('/file', 'write');
    disk.shortRate = 1;
    assert.ok(disk.write(fd, SYNCED, 0, SECTOR, 0) < SECTOR);
    writeFully(disk, fd, SYNCED, SECTOR, 0);
    assert.ok(disk.read(fd, Buffer.alloc(SECTOR), 0, SECTOR, 0) < SECTOR);
    disk.capacityBytes = SECTOR + 100;
    assert.throws(() => writeFully(disk, fd, SYNCED, SECTOR, SECTOR), /ENOSPC/);
    assert.is(disk.size(fd), SECTOR + 100);
  }));

test.run();
