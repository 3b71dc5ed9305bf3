// Faults and power cuts for the real disk of a node that has loaded programs/faulty-disk.js.
import * as fs from 'node:fs';
import { join } from 'node:path';

export const DISK_FAULTS = [
  'none',
  'write-errors',
  'sync-errors',
  'no-space',
  'nearly-full',
  'hangs',
];

export const journalOf = (folder) => `${folder}.journal`;

/** What the node with that folder is to import before anything else. */
export const faultyDiskFor = (folder) =>
  new URL(`programs/faulty-disk.js?${new URLSearchParams({ folder })}`, import.meta.url).href;

/** For one shard's files, or else for all. It lasts until the next call, or until the process ends. */
export function setDiskFault({ child }, fault, shard) {
  child.send({ fault, shard }, () => {});
}

/** By inode, oldest first. */
function unsyncedChanges(folder) {
  const journal = fs.readFileSync(journalOf(folder));
  const changes = new Map();
  for (let at = 0, end; (end = journal.indexOf('\n', at)) !== -1; at = end + 1) {
    const { ino, syncedTo, ...change } = JSON.parse(journal.toString('latin1', at, end));
    const earlier = changes.get(ino) ?? [];
    if (syncedTo === undefined) earlier.push({ ...change, at });
    changes.set(
      ino,
      syncedTo === undefined ? earlier : earlier.filter((each) => each.at >= syncedTo),
    );
  }
  return changes;
}

/**
 * Call it once the node's process has ended. Each file loses the changes that no sync has covered,
 * but for as many of the first as `keptOf(count)` gives. It returns how many were lost.
 */
export function cutPower(folder, keptOf = () => 0) {
  const changes = unsyncedChanges(folder);
  let lostCount = 0;
  for (const name of fs.readdirSync(folder, { recursive: true }).sort()) {
    const path = join(folder, name);
    const stats = fs.statSync(path);
    const unsynced = changes.get(stats.ino) ?? [];
    if (!stats.isFile() || unsynced.length === 0) continue;
    const fd = fs.openSync(path, 'r+');
    for (const { size, position, old } of unsynced.slice(keptOf(unsynced.length)).reverse()) {
      fs.writeSync(fd, old, position, 'base64');
      fs.ftruncateSync(fd, size);
      lostCount++;
    }
    fs.closeSync(fd);
    changes.delete(stats.ino);
  }
  fs.rmSync(journalOf(folder));
  return lostCount;
}
