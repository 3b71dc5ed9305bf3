// Stores on the harness's simulated machine, for tests that direct its faults.
import { BLANK_IMAGE } from '../../dist/test/harness/machine/image.js';
import { FIRST_BOOT_MS, Machine } from '../../dist/test/harness/machine/machine.js';
import { Random } from '../../dist/test/harness/random.js';

export { STORE_FOLDER } from '../../dist/test/harness/machine/machine.js';
export { cutPower, syncedPart } from '../../dist/test/harness/machine/power-cut.js';
export { emptyReport } from '../../dist/test/harness/report.js';
export { runBuiltIn } from '../../dist/test/harness/simulated/built-in-run.js';
export { Random };

/** Runs `work(machine)` on a machine that starts from `image`. Returns what a kill would leave. */
export async function onMachine(work, image = BLANK_IMAGE) {
  const machine = new Machine(image, FIRST_BOOT_MS, new Random(1));
  await machine.run(() => work(machine));
  return machine.image();
}

export function pass({ clock }, ms) {
  return new Promise((resolve) => clock.after(ms, resolve));
}

/** `target` with some methods replaced. */
export function overriding(target, methods) {
  return new Proxy(target, {
    get(_, name) {
      const member = Object.hasOwn(methods, name) ? methods[name] : target[name];
      return typeof member === 'function' ? member.bind(target) : member;
    },
  });
}

/** `methodsFor(disk)` replaces methods of the disk that the engine is given. */
export const inDisk = (methodsFor) => ({ disk: (disk) => overriding(disk, methodsFor(disk)) });

export const skipSyncOf = (name) =>
  inDisk((disk) => ({
    sync: async (fd) => void (name.test(disk.pathOf(fd)) || (await disk.sync(fd))),
  }));

/** `replace` is given a method or getter, and gives the one to use. Returns what undoes that. */
export function replaceMember(prototype, name, replace) {
  const real = Object.getOwnPropertyDescriptor(prototype, name);
  const part = real.get === undefined ? 'value' : 'get';
  Object.defineProperty(prototype, name, { ...real, [part]: replace(real[part]) });
  return () => Object.defineProperty(prototype, name, real);
}
