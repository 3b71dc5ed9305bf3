/** settledb starts threads from files beside its modules, and a bundler leaves those behind. */
import { UnsupportedPlatformError } from '../../format/storage-errors.js';

const OWN_PLACE: string = '/engine/runtime/own-files.js';

/** Better refused at `open` than at the first checkpoint, when the store has been written to. */
export function checkNotBundled(): void {
  // A bundle in the CommonJS format has no URL at all.
  if (`${import.meta.url}`.split('?')[0]!.endsWith(OWN_PLACE)) return;
  throw new UnsupportedPlatformError(
    'settledb has been bundled, which leaves out its worker threads and native code. Keep it in node_modules: ' +
      "pass --external:settledb to esbuild, or list it in webpack's externals or in serverExternalPackages of Next.js",
  );
}
