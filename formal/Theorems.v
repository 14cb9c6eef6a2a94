(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* All that is claimed. To review the proof, read this file, paper/Model.v and model/. *)
From Pacer.paper Require Model Security Slips.
From Pacer.model Require Cover Applications Load Fitting.
From Pacer.proofs Require OneShape OneDoor OneVisit Admission Rounds Scripted Examples Pages.

Module Paper.
  Import Model.

  Theorem theorem3 S sane :
    assumption1 S -> assumptions2to7 S sane -> temax_never_falls S sane -> secure S sane (update S).
  Proof. intros ? (? & ? & ? & ? & ? & ? & ? & ?) ?. now apply Security.theorem3. Qed.
End Paper.

Module UnderExchanges.
  Import Applications.

  Definition outcome c up1 up2 T := run (shaper c) (start c up1 up2) (fillers c T).

  Theorem equal_doors_equal_shapes c up1 up2 T1 T2 A n :
    door (outcome c up1 up2 T1 A n) = door (outcome c up1 up2 T2 A n) ->
    shape (net (shown (outcome c up1 up2 T1 A n))) = shape (net (shown (outcome c up1 up2 T2 A n))).
  Proof. intro H. do 2 f_equal. now apply OneShape.equal_doors_equal_states. Qed.

  Theorem one_plan_equal_doors c up1 up2 P T1 T2 A n :
    valid c -> follows c P T1 -> follows c P T2 ->
    door (outcome c up1 up2 T1 A n) = door (outcome c up1 up2 T2 A n).
  Proof. apply OneDoor.one_plan_one_door. Qed.

  Theorem one_plan_one_shape c up1 up2 P T1 T2 A n :
    valid c -> follows c P T1 -> follows c P T2 ->
    shape (net (shown (outcome c up1 up2 T1 A n))) = shape (net (shown (outcome c up1 up2 T2 A n))).
  Proof. eauto using equal_doors_equal_shapes, one_plan_equal_doors. Qed.
End UnderExchanges.

Module UnderLoad.
  Import Applications Load.

  Definition outcome c L up1 up2 T :=
    run (admitting c L) (start c up1 up2, empty_line) (fillers c T).

  Theorem one_plan_one_shape_under_load c L up1 up2 P T1 T2 A n :
    valid c -> follows c P T1 -> follows c P T2 ->
    shape (net (fst (shown (outcome c L up1 up2 T1 A n)))) =
    shape (net (fst (shown (outcome c L up1 up2 T2 A n)))).
  Proof. intros. do 3 f_equal. eapply Admission.one_plan_one_line; eassumption. Qed.

  Theorem never_over_load c L up1 up2 T A n :
    N.of_nat (length (places (snd (shown (outcome c L up1 up2 T A n))))) <= most L.
  Proof. apply Admission.never_over_load. Qed.
End UnderLoad.

Module WithBackends.
  Import Applications Rounds.

  (* B1 and B2 are what front end and backend say to each other. Nothing is asked of them. *)
  Theorem anchored_link_one_shape c L up1 up2 P T1 T2 A n b up3 up4 B1 B2 orders m :
    valid c -> follows c P T1 -> follows c P T2 -> Cover.burst b = 0 ->
    shape (Cover.net (shown (link b up3 up4 B1 (orders (told c L up1 up2 T1 A n)) m))) =
    shape (Cover.net (shown (link b up3 up4 B2 (orders (told c L up1 up2 T2 A n)) m))).
  Proof. intros. do 2 f_equal. eapply one_plan_one_link; eassumption. Qed.
End WithBackends.

Module UnderCover.
  Import Cover.

  Definition outcome c up1 up2 T := run (shaper c) (start c up1 up2) (fillers c T).

  Theorem equal_doors_equal_shapes c up1 up2 T1 T2 A n :
    door (outcome c up1 up2 T1 A n) = door (outcome c up1 up2 T2 A n) ->
    shape (net (shown (outcome c up1 up2 T1 A n))) = shape (net (shown (outcome c up1 up2 T2 A n))).
  Proof. intro H. do 2 f_equal. now apply OneShape.equal_doors_equal_states. Qed.

  Theorem constant_cover_one_shape c up1 up2 T1 T2 A n :
    burst c = 0 ->
    shape (net (shown (outcome c up1 up2 T1 A n))) = shape (net (shown (outcome c up1 up2 T2 A n))).
  Proof.
    intro. apply equal_doors_equal_shapes. unfold outcome.
    now rewrite !OneShape.constant_cover_never_asks.
  Qed.
End UnderCover.

Module UnderVisits.
  Import Fitting.

  Definition outcome c from T := run (shaper c) from (fillers c T).

  Theorem equal_doors_equal_shapes c from T1 T2 A n :
    door (outcome c from T1 A n) = door (outcome c from T2 A n) ->
    shape (net (shown (outcome c from T1 A n))) = shape (net (shown (outcome c from T2 A n))).
  Proof. intro H. do 2 f_equal. now apply OneShape.equal_doors_equal_states. Qed.

  Theorem one_class_one_shape c class up T1 T2 A n :
    fits c class T1 -> fits c class T2 ->
    shape (net (shown (outcome c (at_click c up) T1 A n))) =
    shape (net (shown (outcome c (at_click c up) T2 A n))).
  Proof. intros. eapply equal_doors_equal_shapes, OneVisit.one_class_one_door; eassumption. Qed.
End UnderVisits.
