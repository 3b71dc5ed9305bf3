import type { Disk } from '../../wal/io/disk.js';

/** `disk`, with some of its calls replaced. */
export function overriddenDisk(disk: Disk, overrides: Partial<Disk>): Disk {
  return new Proxy(disk, {
    get: (_, name: keyof Disk) => overrides[name] ?? disk[name]?.bind(disk),
  });
}
