import { loadSnappy } from '../../format/value.js';
import { type Disk, typedError } from '../../wal/io/disk.js';
import { whileUnowned } from '../../wal/folder/folder-lock.js';
import { type PinnedFiles, pinnedManifest } from '../store/index.js';
import { Examination } from './examination.js';
import type { FindingListener, Totals } from './findings.js';
import { checkIsStore } from './survey.js';

/**
 * Checks the store in `folder` without writing to it. Damage goes to `listener`; it rejects only if
 * the check cannot be made, as when the store is in use.
 */
export function verifyStore(
  disk: Disk,
  folder: string,
  listener: FindingListener = () => undefined,
): Promise<Totals> {
  return withExamination(disk, folder, listener, (examination) => examination.run());
}

/**
 * The same checks on a store that is open, as of the point at which its owner pinned `files`. It takes
 * no lock. What it finds counts only if the pin has held until the end.
 */
export async function verifyPinned(
  disk: Disk,
  folder: string,
  files: PinnedFiles,
  listener: FindingListener = () => undefined,
): Promise<Totals> {
  loadSnappy();
  try {
    return await (await Examination.begin(disk, folder, listener, pinnedManifest(files))).run();
  } catch (error) {
    throw typedError(error);
  }
}

export async function withExamination(
  disk: Disk,
  folder: string,
  listener: FindingListener,
  use: (examination: Examination) => Promise<Totals>,
): Promise<Totals> {
  // Without Snappy, every compressed value would pass for damage.
  loadSnappy();
  try {
    checkIsStore(disk, folder);
    return await whileUnowned(disk, folder, async () =>
      use(await Examination.begin(disk, folder, listener)),
    );
  } catch (error) {
    throw typedError(error);
  }
}
