import { InvalidArgumentError } from '../../format/errors.js';
import { CorruptionError, ForeignFolderError } from '../../format/storage-errors.js';
import { type Disk, typedError } from '../../wal/disk.js';
import { holdsStore } from '../../wal/folder.js';
import type { Runtime } from '../store/runtime.js';
import type { FindingListener, Totals } from './findings.js';
import { SalvageTarget } from './salvage-target.js';
import { withExamination } from './verify.js';

/**
 * Copies the last intact revision of each document in `source` to a new store in `target`, which
 * must lie outside it. `source` is only read. Everything is on disk when the promise resolves.
 */
export async function salvageStore(
  runtime: Runtime,
  source: string,
  target: string,
  listener: FindingListener = () => undefined,
): Promise<Totals> {
  checkIsUnused(runtime.disk, target);
  return withExamination(runtime.disk, source, listener, async (examination) => {
    const copy = await SalvageTarget.create(runtime, target, examination);
    try {
      const totals = await examination.run((record) => copy.add(record));
      await copy.finish();
      return totals;
    } catch (error) {
      await copy.abandon();
      throw error;
    }
  });
}

function checkIsUnused(disk: Disk, folder: string): void {
  try {
    if (!holdsStore(disk, folder)) return;
  } catch (error) {
    const isOccupied = error instanceof ForeignFolderError || error instanceof CorruptionError;
    if (!isOccupied) throw typedError(error);
  }
  throw new InvalidArgumentError(`${folder} is not an empty folder; salvage to a new one`);
}
