/** Shows an examination the files of a store that has not been migrated, through the migration's reader. */
import { FILE_HEADER_BYTES } from '../../format/file-header.js';
import { segmentFile } from '../../wal/folder/store-files.js';
import { type Disk, readFile, readFully, unless } from '../../wal/io/disk.js';
import { shortfallOf } from '../migration/format-1/file-bytes.js';
import { hasOldHeader } from '../migration/format-1/file-header.js';
import { oldLogRecords, readOldLog } from '../migration/format-1/log.js';
import { oldLengthOf, type OldRecord } from '../migration/format-1/record.js';
import { oldSegmentRecords } from '../migration/format-1/segment.js';
import type { FileFindings } from './findings.js';
import type { UnreadableListener } from './forgiving-disk.js';
import type { SortedLog } from './sorted-log.js';
import { overriddenDisk } from './overridden-disk.js';
import type { Sighting } from './sighting.js';
import type { Survey } from './survey.js';

const BLOCK_BYTES: number = 4096;

/** `forgivingDisk` for a reader that does not wait. Each block is reported once. */
export function forgivingReads(disk: Disk, onUnreadable: UnreadableListener): Disk {
  const paths = new Map<number, string>();
  const reported = new Set<string>();
  return overriddenDisk(disk, {
    open(path, mode) {
      const fd = disk.open(path, mode);
      paths.set(fd, path);
      return fd;
    },
    read(fd, into, at, length, position) {
      const attempt = (count: number): number | undefined =>
        unless(['EIO'], () => readFully(disk, fd, into, at, count, position));
      const blockAt = position - (position % BLOCK_BYTES);
      const part = Math.min(length, blockAt + BLOCK_BYTES - position);
      const count = attempt(length) ?? attempt(part);
      if (count !== undefined) return count;
      const file = paths.get(fd)!;
      if (!reported.has(`${blockAt} ${file}`)) onUnreadable(file, blockAt);
      reported.add(`${blockAt} ${file}`);
      into.fill(0, at, at + part);
      return part;
    },
  });
}

/** `unreadable` gains each file in which the disk fails to read a block. */
export async function sortOldLog(
  disk: Disk,
  { place, logs, manifest, durableCommit }: Survey,
  findings: FileFindings,
  unreadable: ReadonlySet<string>,
): Promise<SortedLog> {
  const log = await readOldLog(disk, {
    place,
    logs,
    firstCommit: manifest && manifest.checkpointedCommit + 1,
    durableCommit,
    vbuckets: manifest?.settings.vbuckets,
  });
  for (const { file, offset, reason } of [...log.gaps, ...log.harmless]) {
    findings.damage(file, offset, reason);
  }
  const { tear } = log;
  if (tear !== undefined) findings.note(tear.file, tear.offset, tear.reason);
  // Damage past the last frame may have taken the claims that would show records to be missing.
  const isEndLost = log.endsInDamage || (tear !== undefined && unreadable.has(tear.file));
  const hasKnownEnd = manifest !== undefined && (manifest.closed || !isEndLost);
  return {
    lastMissingCommit: hasKnownEnd ? log.lastMissingCommit : Infinity,
    vbuckets: [...log.shares.keys()],
    *walk(vbucket, report) {
      const share = log.shares.get(vbucket);
      if (share === undefined) return;
      for (const record of oldLogRecords(disk, place, share)) yield sightingOf(record, report);
    },
  };
}

export async function* walkOldSegment(
  disk: Disk,
  { place, manifest }: Survey,
  vbucket: number,
  id: number,
  findings: FileFindings,
): AsyncGenerator<Sighting> {
  const file = segmentFile(place, vbucket, id);
  const listed = manifest?.segments[vbucket];
  const length = listed?.length ?? Infinity;
  const shortfall = shortfallOf(disk, file.path, listed?.length ?? 0);
  if (shortfall !== undefined) findings.damage(file.path, shortfall.offset, shortfall.reason);
  else if (!hasOldHeader((await readFile(disk, file.path, FILE_HEADER_BYTES))!, file)) {
    findings.damage(file.path, 0, 'bad file header');
  }
  const segment = { id, length, highSeqno: listed?.summary.highSeqno ?? Infinity };
  for (const record of oldSegmentRecords(disk, place, vbucket, segment)) {
    // What lies past the end of the file has been reported as a whole.
    yield sightingOf(
      record,
      record.offset < (shortfall?.offset ?? Infinity) ? findings : undefined,
    );
  }
}

function sightingOf(record: OldRecord, findings: FileFindings | undefined): Sighting {
  const { file, offset, header, keyBytes, keyAt, value, fault, isConfirmed, commit } = record;
  const length = header === undefined ? value.length : oldLengthOf(header);
  if (fault !== undefined) findings?.damagedRecord(file, offset, length, fault);
  if (header === undefined) return { file, offset, length, commit, fault: fault! };
  const key = keyBytes.subarray(keyAt, keyAt + header.keyLength);
  return { file, offset, header, key, value: fault ? undefined : value, fault, isConfirmed };
}
