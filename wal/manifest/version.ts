/** A version of the manifest, and the rules that each edit of it must keep. */
import { invariant } from '../../format/invariant.js';
import { isSound, type Manifest, type Segment } from '../../format/manifest.js';

/** Frozen at every depth. */
export type Version = Readonly<Manifest>;

/** The fields that the next version has in place of the current one's. */
export type VersionEdit = Partial<Omit<Manifest, 'storeId'>>;

/** The version that follows `before`. The edit's values become part of it, and are frozen. */
export function edited(before: Version, edit: VersionEdit): Version {
  const after = { ...before, ...edit };
  invariant(after.checkpointedCommit >= before.checkpointedCommit, 'no checkpoint is undone');
  invariant(after.nextGeneration >= before.nextGeneration, 'no log generation is used twice');
  invariant(after.membership.epoch >= before.membership.epoch, "a copy's epoch never goes back");
  invariant(after.segments.length === before.segments.length, 'the number of vBuckets is fixed');
  edit.segments?.forEach((segment, vbucket) => {
    const { id, length } = before.segments[vbucket]!;
    invariant(segment.id !== id || segment.length >= length, 'a segment is only appended to');
  });
  return deeplyFrozen(after);
}

export function checkSaveable(version: Version): Version {
  invariant(isSound(version), 'a manifest that is saved can be opened again');
  return version;
}

/** The edit that gives some vBuckets other segments. */
export function segmentsEdit(version: Version, changes: Iterable<[number, Segment]>): VersionEdit {
  const segments = [...version.segments];
  for (const [vbucket, segment] of changes) segments[vbucket] = segment;
  return { segments };
}

function deeplyFrozen<Value>(value: Value): Value {
  if (typeof value !== 'object' || value === null || Object.isFrozen(value)) return value;
  // Bytes cannot be frozen.
  if (ArrayBuffer.isView(value)) return value;
  for (const member of Array.isArray(value) ? value : Object.values(value)) {
    if (typeof member === 'object') deeplyFrozen(member);
  }
  return Object.freeze(value);
}
