export type {
  AzureCredentials,
  ByteRange,
  Credentials,
  GcsCredentials,
  HttpCredentials,
  S3Credentials,
  SftpCredentials,
} from '@millrace/storage';
export { copyFiles, type CopyOptions } from './copy-files.js';
export { storageOf, type FileStorage } from './storage-of.js';
