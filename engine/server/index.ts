/** `settledb/server`. Whatever is exported here keeps working in every later release. */
export { ListenError } from './listener.js';
export type { ServeOptions } from './options.js';
export { serve, type Server } from './serve.js';
