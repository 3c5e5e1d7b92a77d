export { checkUnchanged, stampOf } from './local-file.js';
export { openStorage } from './open.js';
export { isFileItem, type FileItem, type Storage } from './storage.js';
