/** Finds and checks the values that lie apart from their records, in files that may be damaged. */
import type { ValueFile } from '../../format/manifest.js';
import type { RecordHeader } from '../../format/record.js';
import type { ValueMap } from '../../format/value-map.js';
import { type StoreFile, valueFile } from '../../wal/folder/store-files.js';
import { type Disk, readFullyAsync, withFile } from '../../wal/io/disk.js';
import { FileFindings } from './findings.js';
import { openChecked } from './open-file.js';
import type { SeenRecord } from './sighting.js';
import type { Survey } from './survey.js';
import { readValueMaps } from './value-maps.js';

/** A file in which values can be found. */
interface Source {
  path: string;
  size: number;
  /** It is shorter than the manifest says, and has been reported for that. */
  isCutShort: boolean;
  /** Undefined for a generation of the log, which has each value where its record says. */
  map: ValueMap | undefined;
}

export class ApartValues {
  readonly #disk: Disk;
  /** Undefined for a generation whose file has been reported as useless. */
  readonly #byGeneration: Map<number, Source | undefined> = new Map();
  /** Only the manifest says which generation a rewritten file is of. Without it, checksums do. */
  readonly #unlisted: Source[] = [];

  /** Checks each value file as a whole. */
  static async open(disk: Disk, survey: Survey, findings: FileFindings): Promise<ApartValues> {
    const { place, manifest, unlistedValues } = survey;
    const values = new ApartValues(disk);
    for (const listed of manifest?.valueFiles ?? []) {
      const source = await openSource(disk, valueFile(place, listed), listed.id, listed, findings);
      values.#byGeneration.set(listed.generation, source);
    }
    for (const found of unlistedValues) {
      // The reader of the log reports on the generations that it reads.
      const isLog =
        found.id === 0 && survey.logs.some((log) => log.generation === found.generation);
      const report = isLog ? new FileFindings() : findings;
      const source = await openSource(disk, valueFile(place, found), found.id, undefined, report);
      if (found.id === 0) values.#byGeneration.set(found.generation, source);
      else if (source !== undefined) values.#unlisted.push(source);
    }
    return values;
  }

  private constructor(disk: Disk) {
    this.#disk = disk;
  }

  /** Undefined if the value is damaged or gone. */
  async read(
    { file, offset, header }: SeenRecord,
    findings: FileFindings,
  ): Promise<Buffer | undefined> {
    const { valueGeneration: generation, valueLength } = header;
    const source = this.#byGeneration.get(generation);
    const value = source && (await this.#readFrom(source, header));
    if (value !== undefined) return value;
    for (const other of this.#unlisted) {
      const found = await this.#readFrom(other, header);
      if (found === undefined) continue;
      this.#byGeneration.set(generation, other);
      return found;
    }

    if (source === undefined && this.#byGeneration.has(generation)) return undefined;
    const position = source && positionIn(source, header);
    if (source === undefined || position === undefined) {
      findings.damagedRecord(file, offset, header.length, 'no value file has its value');
    } else if (position + valueLength <= source.size || !source.isCutShort) {
      findings.damagedRecord(source.path, position, valueLength, 'bad value checksum');
    }
    return undefined;
  }

  async #readFrom(source: Source, header: RecordHeader): Promise<Buffer | undefined> {
    const disk = this.#disk;
    const position = positionIn(source, header);
    if (position === undefined || position + header.valueLength > source.size) return undefined;
    const value = await withFile(disk, source.path, 'read', (fd) =>
      readFullyAsync(disk, fd, Buffer.allocUnsafe(header.valueLength), position),
    );
    return header.matchesValue(value, 0) ? value : undefined;
  }
}

function positionIn({ map }: Source, { valuePosition }: RecordHeader): number | undefined {
  return map === undefined ? valuePosition : map.offsetOf(valuePosition);
}

async function openSource(
  disk: Disk,
  file: StoreFile,
  id: number,
  listed: ValueFile | undefined,
  findings: FileFindings,
): Promise<Source | undefined> {
  const fd = await openChecked(disk, file, listed?.length, findings);
  if (fd === undefined) return undefined;
  try {
    const { path } = file;
    const size = disk.size(fd);
    const isCutShort = size < (listed?.length ?? 0);
    if (id === 0) return { path, size, isCutShort, map: undefined };
    const copies = await readValueMaps(disk, fd, file, listed);
    for (const { offset, map } of isCutShort ? [] : copies) {
      if (map === undefined) findings.damage(path, offset, 'bad map of values');
    }
    const map = copies.find((copy) => copy.map !== undefined)?.map;
    return map && { path, size, isCutShort, map };
  } finally {
    disk.close(fd);
  }
}
