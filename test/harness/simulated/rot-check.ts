import type { OpenOptions } from '../../../engine/api/open.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import type { Image } from '../machine/image.js';
import { Machine } from '../machine/machine.js';
import { cutPower } from '../machine/power-cut.js';
import { rot } from '../machine/rot.js';
import { ABSENT, type Contents, isSameRevision, readRevision } from '../model/contents.js';
import { collectionOf, describeRevision } from '../model/documents.js';
import type { Random } from '../random.js';
import { during, Violation } from '../violation.js';
import { ALL_KEYS } from '../workload/dice.js';

/**
 * Damages a closed store, in which nothing could pass for a torn tail. Each key must then give what
 * it held or a CorruptionError.
 */
export async function checkRot(
  options: OpenOptions,
  closed: Image,
  nowMs: number,
  { revisions }: Contents,
  random: Random,
): Promise<void> {
  const { image, damage } = rot(cutPower(closed, random), random);
  const machine = new Machine(image, nowMs, random.fork());
  const keys = [...new Set([...ALL_KEYS, ...revisions.keys()])].filter(
    (key) => key !== collectionOf(key) && revisions.has(collectionOf(key)),
  );
  const check = async (): Promise<void> => {
    const bucket = await machine.open(options).catch(ignoreCorruption);
    if (bucket !== undefined) {
      for (const key of keys) {
        const found = await readRevision(bucket, key).catch(ignoreCorruption);
        const held = revisions.get(key) ?? ABSENT;
        if (found === undefined || isSameRevision(held, found, nowMs)) continue;
        const message = `${key} held ${describeRevision(held)}, and gives ${describeRevision(found)} with no error`;
        throw new Violation('corruption', message);
      }
      await bucket.close();
    }
    await machine.checkAtRest();
  };
  await during(damage, () => machine.run(check));
}

function ignoreCorruption(error: unknown): undefined {
  if (!(error instanceof CorruptionError)) throw error;
  return undefined;
}
