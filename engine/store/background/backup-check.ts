/**
 * Reads back what a backup has written. The copy has the store's bytes at the store's offsets, so
 * damage in it is reported under the name of the store's own file.
 */
import { join, relative } from 'node:path';
import type { Manifest } from '../../../format/manifest.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import type { CopyPiece } from '../../../wal/io/file-copy.js';
import type { DamagedPlace, SegmentSpan, Verdict } from '../../../wal/record-check.js';
import { segmentFile, type StorePlace } from '../../../wal/folder/store-files.js';
import { LiveCatalog } from '../catalog/catalog.js';
import type { Cancellation } from '../../../wal/tasks/cancellation.js';
import type { LogFiles } from '../../../wal/log-files.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { Runtime } from '../../runtime/runtime.js';

interface BackupCheckDeps {
  runtime: Runtime;
  health: Health;
  logFiles: LogFiles;
  /** The store's own. */
  folder: string;
}

export class BackupCheck {
  readonly #deps: BackupCheckDeps;
  readonly #manifest: Manifest;
  readonly #place: StorePlace;
  /** The last commit number in each of the manifest's logs. */
  readonly #lastCommits: number[];
  /** The next part to check of each segment that has shown no damage, by its path in the copy. */
  readonly #spans: Map<string, SegmentSpan> = new Map();
  readonly #damaged: SegmentSpan[] = [];

  /** Call it in the tick in which `manifest` is taken. `place` is the copy's. */
  constructor(deps: BackupCheckDeps, manifest: Manifest, place: StorePlace) {
    this.#deps = deps;
    this.#manifest = manifest;
    this.#place = place;
    this.#lastCommits = deps.logFiles.generations.map(({ lastCommit }) =>
      Math.min(lastCommit, manifest.durableCommit),
    );
    for (const [vbucket, segment] of manifest.segments.entries()) {
      const { path } = segmentFile(place, vbucket, segment.id);
      if (segment.id !== 0) this.#spans.set(path, { place, vbucket, segment, from: 0, to: 0 });
    }
  }

  /** Checks the pieces of segments that have just been written, while the page cache has them. */
  async copied(pieces: readonly CopyPiece[]): Promise<void> {
    const ends = new Map(pieces.map(({ target, end }) => [target, end]));
    const paths = [...ends.keys()].filter((path) => this.#spans.has(path));
    if (paths.length === 0) return;
    const spans = paths.map((path) => ({ ...this.#spans.get(path)!, to: ends.get(path)! }));
    const nextOffsets = await this.#deps.runtime.runJob('checkSpans', spans);
    for (const [index, from] of nextOffsets.entries()) {
      if (from !== undefined) {
        this.#spans.set(paths[index]!, { ...spans[index]!, from });
      } else {
        this.#spans.delete(paths[index]!);
        this.#damaged.push(spans[index]!);
      }
    }
  }

  /** Call it once every file is copied. Throws if the copy could not give one of its documents. */
  async finish(cancellation: Cancellation): Promise<void> {
    const losses = await this.#findLosses(cancellation).catch((error: unknown) => {
      throw error instanceof CorruptionError ? this.#inStore(error) : error;
    });
    const catalog = new LiveCatalog(this.#manifest.catalog);
    for (const loss of losses.values()) {
      const collection = catalog.byId(loss.collectionId);
      if (collection === undefined) continue;
      const document = `${JSON.stringify(loss.key)} in ${collection.scope}.${collection.name}`;
      const remedy = 'replace or remove that document and back up again, or salvage the store';
      throw this.#inStore({
        ...loss,
        reason: `${loss.reason}, which costs ${document}; ${remedy}`,
      });
    }
  }

  async #findLosses(cancellation: Cancellation): Promise<Verdict['losses']> {
    const { runtime } = this.#deps;
    const place = this.#place;
    let losses: Verdict['losses'] = new Map();
    for (const { vbucket, segment } of this.#damaged) {
      cancellation.check();
      const verdict = await runtime.runJob('judgeSegment', { place, vbucket, segment });
      for (const [id, loss] of this.#reported(verdict)) losses.set(id, loss);
    }
    let firstCommit = this.#manifest.checkpointedCommit + 1;
    for (const [index, log] of this.#manifest.logs.entries()) {
      cancellation.check();
      const durableCommit = this.#lastCommits[index]!;
      const chain = { place, logs: [log], firstCommit, durableCommit };
      losses = this.#reported(await runtime.runJob('judgeLog', { chain, losses }));
      firstCommit = durableCommit + 1;
    }
    return losses;
  }

  #reported({ places, losses }: Verdict): Verdict['losses'] {
    for (const damage of places) this.#deps.health.noteIfDamage(this.#inStore(damage));
    return losses;
  }

  #inStore({ file, offset, reason }: DamagedPlace): CorruptionError {
    const path = join(this.#deps.folder, relative(this.#place.folder, file));
    return new CorruptionError(path, offset, reason);
  }
}
