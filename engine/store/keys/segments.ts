import type { Segment } from '../../../format/manifest.js';
import { segmentsEdit } from '../../../wal/manifest/version.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import type { VBucket } from './vbucket.js';

/** Stages a change to what the manifest says of segments whose records stay as they are. */
export function amendSegments(
  versions: Versions,
  vbuckets: readonly VBucket[],
  amend: (
    vbucket: VBucket,
    index: number,
  ) => Partial<Pick<Segment, 'indexLength' | 'needsRecount'>>,
): void {
  const changes = vbuckets.map((vbucket, index): [number, Segment] => {
    vbucket.segment = { ...vbucket.segment, ...amend(vbucket, index) };
    return [vbucket.id, vbucket.segment];
  });
  versions.stage(segmentsEdit(versions.current, changes));
}
