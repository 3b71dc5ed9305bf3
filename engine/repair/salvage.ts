import { join } from 'node:path';
import { InvalidArgumentError } from '../../format/errors.js';
import { CorruptionError, ForeignFolderError } from '../../format/storage-errors.js';
import { type Disk, syncDirectory, typedError, writeSyncedFile } from '../../wal/io/disk.js';
import { holdsStore, makeFolder } from '../../wal/folder/folder.js';
import { INCOMPLETE_BACKUP_NAME } from '../../wal/folder/store-files.js';
import type { Runtime } from '../runtime/runtime.js';
import type { FindingListener, Totals } from './findings.js';
import { overriddenDisk } from './overridden-disk.js';
import { SalvageTarget } from './salvage-target.js';
import { withExamination } from './verify.js';

const MARKER_TEXT: string = 'This salvage is not finished, and settledb will not open it.\n';

/**
 * Copies the last intact revision of each document in `source` to a new store in `target`, which
 * must lie outside it. `source` is only read. Everything is on disk when the promise resolves.
 */
export async function salvageStore(
  runtime: Runtime,
  source: string,
  target: string,
  listener: FindingListener = () => undefined,
  mode?: number,
): Promise<Totals> {
  checkIsUnused(runtime.disk, target);
  return withExamination(runtime.disk, source, listener, (examination) =>
    whileMarked(runtime, target, mode, async (unhindered) => {
      const copy = await SalvageTarget.create(unhindered, target, examination, mode);
      try {
        const totals = await examination.run((record, content) => copy.add(record, content));
        await copy.finish();
        return totals;
      } catch (error) {
        await copy.abandon();
        throw error;
      }
    }),
  );
}

/**
 * Half a copy is a sound store in itself, so the folder holds a marker that makes `open` refuse it
 * until `fill` has succeeded. `fill` gets a runtime that does not see the marker.
 */
async function whileMarked(
  runtime: Runtime,
  folder: string,
  mode: number | undefined,
  fill: (unhindered: Runtime) => Promise<Totals>,
): Promise<Totals> {
  const { disk } = runtime;
  const marker = join(folder, INCOMPLETE_BACKUP_NAME);
  await makeFolder(disk, folder, mode);
  await writeSyncedFile(disk, marker, Buffer.from(MARKER_TEXT));
  await syncDirectory(disk, folder);
  const list = (path: string): string[] =>
    disk.list(path).filter((name) => name !== INCOMPLETE_BACKUP_NAME);
  const totals = await fill({ ...runtime, disk: overriddenDisk(disk, { list }) });
  await disk.remove(marker);
  await syncDirectory(disk, folder);
  return totals;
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
