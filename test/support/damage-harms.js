// The ways in which a trial damages a store's files.
import { existsSync, readFileSync, rmSync, statSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { editFile, filesIn, flipByte } from './damage.js';

const SECTOR_BYTES = 512;

export const KINDS = {
  log: /\.log$/,
  segment: /\.seg$/,
  index: /\.idx$/,
  run: /\.run$/,
  values: /\.val$/,
  manifest: /^manifest-[ab]$/,
  codebooks: /^codebooks$/,
  witness: /^witness$/,
  lock: /lock$/,
};
const KIND_ODDS = {
  log: 8,
  segment: 7,
  index: 3,
  run: 3,
  values: 4,
  map: 2,
  generation: 6,
  manifest: 2,
  codebooks: 1,
  witness: 2,
  lock: 1,
};

/** A generation that is kept for its values has a log's name. A map is a part of a value file. */
function filesOfKind(dir, kind, { valueFiles }) {
  const isKept = (name) => valueFiles.some((file) => file.name === name);
  return filesIn(dir).filter((name) => {
    if (kind === 'map') return KINDS.values.test(name) && isKept(name);
    if (KINDS.log.test(name)) return kind === (isKept(name) ? 'generation' : 'log');
    return KINDS[kind]?.test(name);
  });
}

/** Headers are a small part of a file, so they get extra attention. */
const offsetIn = (size, random) => random.below(random.below(8) === 0 ? Math.min(size, 80) : size);
const sectorIn = (size, random) => SECTOR_BYTES * random.below(Math.ceil(size / SECTOR_BYTES));

const HARMS = {
  flip: (path, size, random) => flipByte(path, offsetIn(size, random), 1 + random.below(255)),
  cut: (path, size, random) => truncateSync(path, offsetIn(size, random)),
  missing: (path) => rmSync(path),
  zeroed(path, size, random) {
    const at = sectorIn(size, random);
    editFile(path, (bytes) => bytes.subarray(at, at + SECTOR_BYTES).fill(0));
  },
  misplaced(path, size, random) {
    const [from, to] = [sectorIn(size, random), sectorIn(size, random)];
    editFile(path, (bytes) => bytes.copy(bytes, to, from, from + SECTOR_BYTES));
  },
};

export const PLANS = {
  single: { harms: ['flip', 'flip', 'flip', 'cut', 'cut', 'missing'], count: 1 },
  sector: { harms: ['zeroed', 'misplaced'], count: 1 },
  several: { harms: ['flip', 'flip', 'flip', ...Object.keys(HARMS)], count: 4 },
};

/** It spares one manifest, without which collections lose their names. Other tests cover that. */
export function harm(dir, layout, { harms, count }, random) {
  const kinds = Object.entries(KIND_ODDS).flatMap(([kind, odds]) => Array(odds).fill(kind));
  const spared = random.pick(['manifest-a', 'manifest-b']);
  const harmed = [];
  while (harmed.length < count) {
    const kind = random.pick(kinds);
    const how = kind === 'map' ? 'flip' : random.pick(harms);
    if (!harms.includes(how)) continue;
    const name = random.pick(filesOfKind(dir, kind, layout).filter((each) => each !== spared));
    const size = name && statSync(join(dir, name)).size;
    if (name === undefined || (size === 0 && how !== 'missing')) continue;
    const before = readFileSync(join(dir, name));
    if (kind === 'map') {
      const { offset, end } = random.pick(
        layout.valueFiles.find((file) => file.name === name).maps,
      );
      flipByte(join(dir, name), offset + random.below(end - offset));
    } else HARMS[how](join(dir, name), size, random);
    if (!before.equals(bytesOf(dir, name)) || how === 'missing') harmed.push({ kind, how, name });
  }
  return harmed;
}

export function bytesOf(dir, name) {
  return existsSync(join(dir, name)) ? readFileSync(join(dir, name)) : Buffer.alloc(0);
}
