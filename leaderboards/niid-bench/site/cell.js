"use strict";

const command = document.getElementById("command");
const copy = document.getElementById("copy");

if (copy) {
  copy.hidden = false;
  copy.addEventListener("click", async () => {
    getSelection().selectAllChildren(command);
    try {
      await navigator.clipboard.writeText(command.textContent);
      copy.textContent = "Copied";
    } catch {
      copy.textContent = "Press Ctrl+C"; // A page on plain HTTP has no clipboard.
    }
  });
}
