export { forEachConcurrently } from './concurrency.js';
export { checksum, checksumIfRead, watchReads, whenRead } from './checksums.js';
export {
  CREDENTIALS_RULE,
  type AzureCredentials,
  type Credentials,
  type GcsCredentials,
  type HttpCredentials,
  type S3Credentials,
  type SftpCredentials,
} from './credentials.js';
export { isTransient } from './failures.js';
export { beginningOfFile, checkAllUnchanged, checkUnchanged, isLocal, getFileStamp } from './local-file.js';
export { isUnfinished } from './names.js';
export { openStorage, openStore } from './open.js';
export type { ByteRange, Content, FileItem, Listed, Storage, Store } from './storage.js';
export { isFileItem, findStore } from './file-item.js';
