// Files that are pasted anywhere on the page, or dropped beside a component that takes them, go to the file input.
function give(event, files) {
  const input = document.querySelector("#files input[type=file]");
  if (!input || !files.length) return;
  event.preventDefault();
  input.files = files;
  input.dispatchEvent(new Event("change", { bubbles: true }));
}

document.addEventListener("paste", (event) => give(event, event.clipboardData.files));
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => event.defaultPrevented || give(event, event.dataTransfer.files));
